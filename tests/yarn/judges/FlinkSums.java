import org.apache.flink.api.common.RuntimeExecutionMode;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** Sums the even and the odd numbers up to 1,000, and prints each sum on the TaskManager that has it. */
public class FlinkSums {
  public static void main(String[] none) throws Exception {
    StreamExecutionEnvironment flink = StreamExecutionEnvironment.getExecutionEnvironment();
    flink.setRuntimeMode(RuntimeExecutionMode.BATCH);
    flink.fromSequence(1, 1000).keyBy(number -> number % 2).reduce(Long::sum).print("sum");
    flink.execute();
  }
}
