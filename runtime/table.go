package runtime

import (
	"maps"
	"reflect"
	"slices"
	"strings"
)

// table is a piece of containerd's configuration. It is untyped because a twin
// must copy every setting of its handler, future ones included.
type table map[string]any

// child returns the table at a path of keys, or nil.
func (t table) child(keys ...string) table {
	for _, key := range keys {
		t, _ = t[key].(map[string]any)
	}
	return t
}

// text returns a string setting. Like containerd, it ignores the key's case.
func (t table) text(key string) string {
	for k, v := range t {
		if s, ok := v.(string); ok && strings.EqualFold(k, key) {
			return s
		}
	}
	return ""
}

func (t table) isSet(key string) bool {
	if list, ok := t[key].([]any); ok {
		return len(list) > 0
	}
	return t[key] != nil && !reflect.ValueOf(t[key]).IsZero()
}

// without returns a copy that lacks the given keys.
func (t table) without(keys ...string) table {
	rest := table{}
	maps.Copy(rest, t)
	maps.DeleteFunc(rest, func(k string, _ any) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return strings.EqualFold(k, key) })
	})
	return rest
}
