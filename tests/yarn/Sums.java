import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.TreeMap;
import java.util.stream.LongStream;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import scala.Tuple2;

/**
 * Sums FOLDER TASKS ROUNDS: adds up the squares of 0 to TASKS - 1 by their remainder modulo 3, into FOLDER/out.
 *
 * <p>Each map does ROUNDS rounds of arithmetic. The first quarter then end, so that there is shuffle data to lose.
 * A test paces the rest: each leaves a file in FOLDER/began, and waits until FOLDER/finish exists. Meanwhile it
 * burns CPU if FOLDER/spin exists, and its executor takes 400 MB if FOLDER/hold does.
 */
public class Sums {
  static final List<byte[]> held = new ArrayList<>();
  static volatile long sink;

  static void work(String folder, boolean paced, long rounds) throws Exception {
    long state = 1;
    for (long round = 0; round < rounds; round++) {
      state = state * 6364136223846793005L + round;
    }
    sink = state;
    if (paced) {
      while (new File(folder, "hold").exists() && held.size() < 400) {
        held.add(new byte[1 << 20]);
      }
      new File(folder + "/began", System.getenv("CONTAINER_ID")).createNewFile();
      while (!new File(folder, "finish").exists()) {
        if (!new File(folder, "spin").exists()) {
          Thread.sleep(200);
        }
      }
    }
  }

  public static void main(String[] arguments) throws Exception {
    String folder = arguments[0];
    int tasks = Integer.parseInt(arguments[1]);
    long rounds = Long.parseLong(arguments[2]);
    try (JavaSparkContext spark = new JavaSparkContext(new SparkConf())) {
      var sums = spark.parallelize(LongStream.range(0, tasks).boxed().toList(), tasks)
          .mapToPair(number -> {
            work(folder, number >= tasks / 4, rounds);
            return new Tuple2<>(number % 3, number * number);
          })
          .reduceByKey(Long::sum, 3);
      Files.writeString(Path.of(folder, "out"), new TreeMap<>(sums.collectAsMap()).values().toString());
    }
  }
}
