import java.util.*;
import javax.xml.bind.annotation.*;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.Descriptor;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.FieldDescriptor;
import org.apache.hadoop.yarn.proto.YarnProtos.ApplicationSubmissionContextProto;
import org.apache.hadoop.yarn.proto.YarnServiceProtos.AllocateRequestProto;
import org.apache.hadoop.yarn.server.resourcemanager.webapp.dao.ApplicationSubmissionContextInfo;

/** Lists all that Hadoop's clients can ask for, a field to a line: its owner, its key on the wire, its name, its type. */
public class Fields {
  static final Set<Object> seen = new HashSet<>();

  public static void main(String[] none) {
    message(ApplicationSubmissionContextProto.getDescriptor());
    message(AllocateRequestProto.getDescriptor());
    form(ApplicationSubmissionContextInfo.class);
  }

  static String message(Descriptor message) {
    if (seen.add(message)) {
      for (FieldDescriptor field : message.getFields()) {
        String type = field.getType() == FieldDescriptor.Type.MESSAGE ? message(field.getMessageType()) : "-";
        System.out.println(String.join(" ", message.getName(), "" + field.getNumber(), field.getName(), type));
      }
    }
    return message.getName();
  }

  static String form(java.lang.reflect.Type type) {
    if (type instanceof java.lang.reflect.ParameterizedType many) {
      return form(many.getActualTypeArguments()[many.getActualTypeArguments().length - 1]);
    }
    Class<?> form = (Class<?>) type;
    if (!form.isAnnotationPresent(XmlRootElement.class)) return "-";
    if (seen.add(form)) {
      boolean onlyMarked = form.getAnnotation(XmlAccessorType.class).value() == XmlAccessType.NONE;
      for (var field : form.getDeclaredFields()) {
        XmlElementWrapper wrapper = field.getAnnotation(XmlElementWrapper.class);
        XmlElement element = field.getAnnotation(XmlElement.class);
        if (onlyMarked && element == null) continue;
        String name = wrapper != null ? wrapper.name() : element != null ? element.name() : "##default";
        name = name.replace("##default", field.getName());
        System.out.println(String.join(" ", form.getSimpleName(), name, name, form(field.getGenericType())));
      }
    }
    return form.getSimpleName();
  }
}
