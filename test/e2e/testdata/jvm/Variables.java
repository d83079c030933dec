import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.UnaryOperator;

/** Serves the variables that its arguments name, as each of Java's views of the environment has them. */
public final class Variables {
    private Variables() {
    }

    public static void main(String[] names) throws Exception {
        Map<String, String> early = System.getenv();
        Server.serve(() -> {
            Map<String, List<String>> views = new TreeMap<>();
            views.put("ProcessBuilder", lookUp(names, new ProcessBuilder().environment()::get));
            views.put("getenv", lookUp(names, System::getenv));
            views.put("copy of an early map", lookUp(names, new TreeMap<>(early)::get));
            return views;
        });
    }

    private static List<String> lookUp(String[] names, UnaryOperator<String> view) {
        List<String> values = new ArrayList<>();
        for (String name : names) {
            values.add(String.valueOf(view.apply(name)));
        }
        return values;
    }
}
