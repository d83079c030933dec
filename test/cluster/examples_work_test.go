//go:build cluster

package cluster

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// exampleSecret is the value in each example's Secret.
const exampleSecret = "change-me"

func (a answer) request(t *testing.T, method, path, content string) string {
	t.Helper()
	reply, err := request(a.ip, method, path, content)
	require.NoError(t, err, a.pod)
	return reply
}

// awaitReply repeats a GET until the reply is accepted.
func (a answer) awaitReply(t *testing.T, path string, accept func(string) bool) {
	t.Helper()
	err := node.Await(t.Context(), func(context.Context) error {
		reply, err := request(a.ip, http.MethodGet, path, "")
		if err == nil && !accept(reply) {
			err = fmt.Errorf("the reply is still %q", reply)
		}
		return err
	})
	require.NoError(t, err, a.pod)
}

func is(want string) func(string) bool {
	return func(reply string) bool { return reply == want }
}

func (a answer) shell(t *testing.T, script string) string {
	t.Helper()
	return kubectl(t, "exec", a.pod, "--", "sh", "-ec", script)
}

func signed(text string) string {
	signature := hmac.New(sha256.New, []byte(exampleSecret))
	signature.Write([]byte(text))
	return fmt.Sprintf(`{"text":%q,"signature":"%x"}`, text, signature.Sum(nil))
}

// Either watch reloads both files, so each change is awaited before the next is made.
func reloadsChangedFiles(t *testing.T, pods []answer) {
	for _, p := range pods {
		require.Equal(t, "Hello, world", p.request(t, http.MethodGet, "/", ""))
		p.shell(t, `echo "{{.}}, $(hostname)" >/app/pages/index.txt`)
		p.awaitReply(t, "/", is("Hello, "+p.pod))
	}
	kubectl(t, "patch", "configmap", "go", "--patch", `{"data": {"greeting": "Welcome"}}`)
	for _, p := range pods {
		p.awaitReply(t, "/", is("Welcome, "+p.pod))
	}
}

func storesAndSignsNotes(t *testing.T, pods []answer) {
	for _, p := range pods {
		p.request(t, http.MethodPut, "/notes/1", p.pod)
	}
	for _, p := range pods {
		require.Equal(t, signed(p.pod), p.request(t, http.MethodGet, "/notes/1", ""))
	}
}

func quotesOnUvloop(t *testing.T, pods []answer) {
	for _, p := range pods {
		require.JSONEq(t, `{"loop": "uvloop"}`, p.request(t, http.MethodGet, "/ready", ""))
		require.JSONEq(t, `{"total": 600}`, p.request(t, http.MethodPost, "/quote", `{"key": "`+exampleSecret+`", "cents": [200, 300]}`))
	}
}

func replacesItsWorkers(t *testing.T, pods []answer) {
	const greeting = "Hello, Ada, from worker "
	for _, p := range pods {
		workers := strings.Fields(p.shell(t, "cat /proc/1/task/1/children"))
		require.Len(t, workers, 2)
		require.Contains(t, workers, strings.TrimPrefix(p.request(t, http.MethodGet, "/hello/ada", ""), greeting))
		p.shell(t, "kill -HUP 1")
		p.awaitReply(t, "/hello/ada", func(reply string) bool {
			worker, greeted := strings.CutPrefix(reply, greeting)
			return greeted && !slices.Contains(workers, worker)
		})
	}
}

// The pods share one database, and a clone's saved connections are all closed.
func writesThroughItsPool(t *testing.T, pods []answer) {
	for i, p := range slices.Concat(pods, pods) {
		require.Equal(t, strconv.Itoa(i+1), p.request(t, http.MethodPost, "/visits", ""))
	}
}

func reloadsItsSettings(t *testing.T, pods []answer) {
	for _, p := range pods {
		require.Equal(t, signed("Hello, Ada"), p.request(t, http.MethodGet, "/hello/Ada", ""))
		p.shell(t, "sed -i s/Hello/Welcome/ /app/appsettings.json")
		p.awaitReply(t, "/hello/Ada", is(signed("Welcome, Ada")))
	}
}

// The export has InnoDB write the table's pages, which a commit alone does not.
func commitsOrders(t *testing.T, pods []answer) {
	for _, p := range pods {
		p.shell(t, `mariadb --host "$(hostname -i | grep -o '10\.[0-9.]*')" --user shop --password="$MARIADB_PASSWORD" shop --execute "INSERT INTO orders (item) VALUES ('$(hostname)')"`)
	}
	for _, p := range pods {
		require.Equal(t, p.pod, p.shell(t, `mariadb --skip-column-names shop --execute "SELECT item FROM orders; FLUSH TABLES orders FOR EXPORT"`))
		p.shell(t, `grep -q "$(hostname)" /var/lib/mysql/shop/orders.ibd`)
	}
}

func restartsItsChild(t *testing.T, pods []answer) {
	const askSupervisor = "supervisorctl --configuration /etc/supervisor/supervisord.conf pid web"
	for _, p := range pods {
		child := p.request(t, http.MethodGet, "/", "")
		require.Equal(t, child, p.shell(t, askSupervisor))
		p.shell(t, "kill -KILL "+child)
		p.awaitReply(t, "/", func(reply string) bool { return reply != child })
		require.Equal(t, p.request(t, http.MethodGet, "/", ""), p.shell(t, askSupervisor))
	}
}

// A commit counts only if another process can read it, and if the service sees that process's commit.
func commitsNotes(t *testing.T, pods []answer) {
	const readAndWrite = `import os, sqlite3
database = sqlite3.connect(os.environ["DATABASE"], isolation_level=None)
print(*(text.decode() for text, in database.execute("SELECT text FROM notes")))
database.execute("INSERT INTO notes VALUES ('other')")`
	for _, p := range pods {
		require.Equal(t, "1", p.request(t, http.MethodPost, "/", p.pod))
		require.Equal(t, p.pod, kubectl(t, "exec", p.pod, "--", "python3", "-c", readAndWrite))
		require.Equal(t, "3", p.request(t, http.MethodPost, "/", "last"))
	}
}
