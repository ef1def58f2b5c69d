import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.io.*;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.map.TokenCounterMapper;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;
import org.apache.hadoop.util.GenericOptionsParser;

/** Copies a folder of texts to the default file system, counts their words there, and copies the counts back. */
public class WordCount {
  public static void main(String[] words) throws Exception {
    Configuration conf = new Configuration();
    String[] folders = new GenericOptionsParser(conf, words).getRemainingArgs();
    FileSystem files = FileSystem.get(conf);
    Path texts = new Path(folders[0] + "-copy"), counts = new Path(folders[1] + "-copy");
    files.copyFromLocalFile(new Path(folders[0]), texts);

    Job job = Job.getInstance(conf, "word count");
    job.setJarByClass(WordCount.class);
    job.setMapperClass(TokenCounterMapper.class);
    job.setReducerClass(IntSumReducer.class);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(IntWritable.class);
    job.setNumReduceTasks(2);
    FileInputFormat.addInputPath(job, texts);
    FileOutputFormat.setOutputPath(job, counts);
    if (!job.waitForCompletion(true)) System.exit(1);
    files.copyToLocalFile(counts, new Path(folders[1]));
  }
}
