package crishim;

import java.util.AbstractMap;
import java.util.AbstractSet;
import java.util.Iterator;
import java.util.Map;
import java.util.Set;

/** A view of a map that is refreshed before each use, also through views that were obtained before the capture. */
final class RefreshingMap extends AbstractMap<String, String> {
    private final Map<String, String> map;
    private final Refresher refresher;

    RefreshingMap(Map<String, String> map, Refresher refresher) {
        this.map = map;
        this.refresher = refresher;
    }

    private Map<String, String> current() {
        refresher.refreshIfRestored();
        return map;
    }

    @Override
    public String get(Object name) {
        return current().get(name);
    }

    @Override
    public boolean containsKey(Object name) {
        return current().containsKey(name);
    }

    /** Some programs set variables by reflection, on the map inside the one that System.getenv returns. */
    @Override
    public String put(String name, String value) {
        return current().put(name, value);
    }

    @Override
    public Set<Entry<String, String>> entrySet() {
        return new AbstractSet<Entry<String, String>>() {
            @Override
            public Iterator<Entry<String, String>> iterator() {
                return current().entrySet().iterator();
            }

            @Override
            public int size() {
                return current().size();
            }
        };
    }
}
