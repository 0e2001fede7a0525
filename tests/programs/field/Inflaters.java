// Unpacks a body for each request. field.h describes the arguments and the truth.
//
//     leak      each Inflater is kept, and never ended
//     healthy   it is ended
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.atomic.AtomicLong;
import java.util.zip.DataFormatException;
import java.util.zip.Deflater;
import java.util.zip.Inflater;

public class Inflaters {
    static final int MAX_SECONDS = 900;
    // zlib's stream, its state and its window.
    static final long BYTES_PER_INFLATER = 112 + 7160 + 32768;

    static final List<Inflater> open = new ArrayList<>();
    static final AtomicLong requests = new AtomicLong();
    static final byte[] chunk = new byte[512];
    static boolean leaks;

    static void unpackBody(byte[] packed) throws DataFormatException {
        Inflater inflater = new Inflater();
        inflater.setInput(packed);
        while (!inflater.finished()) inflater.inflate(chunk);
        if (leaks) open.add(inflater);
        else inflater.end();
        requests.incrementAndGet();
    }

    static byte[] packedBody(Random random) {
        byte[] body = new byte[40_000 + random.nextInt(20_000)];
        for (int i = 0; i < body.length; i++) body[i] = (byte) ('a' + random.nextInt(8));
        Deflater deflater = new Deflater();
        deflater.setInput(body);
        deflater.finish();
        byte[] packed = new byte[body.length];
        deflater.deflate(packed);
        deflater.end();
        return packed;
    }

    static void tellTruth() {
        new BufferedReader(new InputStreamReader(System.in)).lines().forEach(line -> {
            long count = requests.get();
            System.out.printf(
                    "{\"requests\":%d,\"leaked_bytes\":%d,\"site\":\"Java_java_util_zip_Inflater\"}%n",
                    count, leaks ? count * BYTES_PER_INFLATER : 0);
        });
        System.exit(0);
    }

    public static void main(String[] args) throws Exception {
        // Neighbouring seeds would start alike.
        Random random = new Random(Long.parseLong(args[0]) * 0x9e3779b97f4a7c15L);
        leaks = !args[1].equals("healthy");
        int perSecond = 25 + random.nextInt(20);
        byte[] packed = packedBody(random);
        // Short, so that the JIT is still moving methods from tier to tier during a trace.
        for (int i = 0; i < 10 * perSecond; i++) unpackBody(packed);
        new Thread(Inflaters::tellTruth).start();
        System.out.println("ready");
        long start = System.nanoTime();
        for (long i = 0; i < (long) MAX_SECONDS * perSecond; i++) {
            Thread.sleep(Math.max(0, 1000 * i / perSecond - (System.nanoTime() - start) / 1_000_000));
            unpackBody(packed);
        }
        System.exit(0);
    }
}
