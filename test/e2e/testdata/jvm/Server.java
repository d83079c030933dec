import java.io.OutputStream;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.Callable;

/** Answers each connection with lists of values by name, as JSON. */
final class Server {
    private static final int PORT = 9000;

    private Server() {
    }

    static void serve(Callable<Map<String, List<String>>> answer) throws Exception {
        try (ServerSocket listener = new ServerSocket(PORT)) {
            System.out.println("ready");
            while (true) {
                try (Socket client = listener.accept(); OutputStream out = client.getOutputStream()) {
                    out.write(toJson(answer.call()).getBytes(StandardCharsets.UTF_8));
                }
            }
        }
    }

    /** No name or value needs escapes. */
    private static String toJson(Map<String, List<String>> lists) {
        StringJoiner json = new StringJoiner(",", "{", "}");
        lists.forEach((name, values) -> json.add("\"" + name + "\":[\"" + String.join("\",\"", values) + "\"]"));
        return json.toString();
    }
}
