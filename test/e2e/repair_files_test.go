//go:build e2e

package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// useSQLite has two connections commit side by side, of which one is from before the checkpoint.
const useSQLite = `
import sqlite3
def connect(path):
    db = sqlite3.connect(path, isolation_level=None, timeout=60, check_same_thread=False)
    db.execute('pragma synchronous=off')
    return db
databases = {}
for path, mode in ('/tmp/delete.db', 'delete'), ('/tmp/wal.db', 'wal'), ('/work/wal.db', 'wal'), ('/dev/shm/truncate.db', 'truncate'), ('/tmp/new.db', ''):
    databases[path] = connect(path)
    if mode: databases[path].executescript(f'pragma journal_mode={mode}; create table t(x)')
def commit_side_by_side(path):
    first, second = databases[path], connect(path)
    first.execute('create table if not exists t(x)')
    count = lambda: first.execute('select count(*) from t').fetchone()[0]
    before = count()
    writers = [threading.Thread(target=lambda db=db: [db.execute('insert into t values (randomblob(200))') for _ in range(300)]) for db in (first, second)]
    for w in writers: w.start()
    for w in writers: w.join()
    second.close()
    return count() - before, first.execute('pragma integrity_check').fetchone()[0]

# The same two numbers, where SQLite does not keep them.
status = os.stat('/tmp/wal.db')
bystander = (ctypes.c_uint64 * 2)(status.st_dev, status.st_ino)`

func TestSQLiteCommitsInAClone(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app")
	source.mount("app", source.volume("empty-dir", "work"), "/work")
	source.run().eval("app", useSQLite)
	dir := source.checkpoint()
	var clone *pod
	for _, memory := range []string{"eager", "lazy"} {
		clone = source.clone()
		clone.options = map[string]string{"memory": memory}
		clone.restore(dir).expect("app", "{commit_side_by_side(path) for path in databases}", "{(600, 'ok')}")
		clone.expect("app", "list(bystander) == [status.st_dev, status.st_ino]", "True")
	}
	clone.options = nil
	clone.roundTrip().expect("app", "commit_side_by_side('/tmp/delete.db')", "(600, 'ok')")
}

// writeConfigMap replaces a volume's one file, "value", as kubelet does.
func writeConfigMap(t testing.TB, dir, version, value string) {
	old, _ := os.Readlink(dir + "/..data")
	version = "..2020_01_01_00_00_00." + version
	writeFile(t, filepath.Join(dir, version, "value"), value)
	require.NoError(t, errors.Join(os.Symlink(version, dir+"/..data_tmp"), os.Rename(dir+"/..data_tmp", dir+"/..data")))
	if old == "" {
		require.NoError(t, os.Symlink("..data/value", dir+"/value"))
	} else {
		require.NoError(t, os.RemoveAll(filepath.Join(dir, old)))
	}
}

// mountConfigMap gives "app" a ConfigMap at /config, and its file by subPath at /etc/app.conf.
func (p *pod) mountConfigMap(version, value string) (dir string) {
	dir = p.volume("configmap", "config")
	writeConfigMap(p.t, dir, version, value)
	subPath := filepath.Join(dir, "../../../volume-subpaths/config/app/1")
	writeFile(p.t, subPath, "")
	require.NoError(p.t, unix.Mount(dir+"/value", subPath, "", unix.MS_BIND, ""))
	p.t.Cleanup(func() { require.NoError(p.t, unix.Unmount(subPath, unix.MNT_DETACH)) })
	p.mount("app", dir, "/config").Readonly = true
	p.mount("app", subPath, "/etc/app.conf").Readonly = true
	return dir
}

func TestConfigMapThatKubeletHasReplaced(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app")
	clone := source.clone()
	config := source.mountConfigMap("1", "one")
	source.run().eval("app", "held = [os.open(name, os.O_RDONLY) for name in ('/config/value', '/etc/app.conf')]; directory = os.open('/config/..data', os.O_RDONLY)")
	writeConfigMap(t, config, "2", "two")
	dir := source.checkpoint()

	config = clone.mountConfigMap("3", "three")
	clone.restore(dir).expect("app", "{os.pread(fd, 9, 0).decode() for fd in held} | {open('/etc/app.conf').read()}, os.listdir(directory)", "({'three'}, ['value'])")
	entries, err := os.ReadDir(config)
	require.NoError(t, err)
	require.Len(t, entries, 3, "the restore wrote nothing there")
}

func TestInotifyWatchesFireInTheClone(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app")
	source.mount("app", source.volume("empty-dir", "work"), "/work")
	clone := source.clone()
	source.mountConfigMap("1", "one")
	source.run().eval("app", `
import select
odd = '/tmp/line\nbreak [and] "more"'
os.mkdir(odd); open('/tmp/written', 'w').close()
directories = ['/', '/usr/lib/python3.13/json', odd, '/work', '/dev/shm']
files = ['/usr/lib/python3.13/this.py', '/tmp/written', '/etc/hosts', '/etc/resolv.conf']
def watch(name):
    fd = libc.inotify_init()
    assert libc.inotify_add_watch(fd, name.encode(), 0x582) == 1  # Creations, changes, moves and its own deletion.
    return fd
watchers = {name: watch(name) for name in directories + files + ['/config', '/config/value', '/etc/app.conf']}
silent = lambda: [name for name, fd in watchers.items() if not select.select([fd], [], [], 0)[0]]`)
	dir := source.checkpoint()

	config := clone.mountConfigMap("2", "one")
	clone.restore(dir).expect("app", "silent() == list(watchers)", "True")
	writeFile(t, config+"/value", "changed")
	writeConfigMap(t, config, "3", "two")
	clone.eval("app", "for name in files + [d + '/new' for d in directories]: print(file=open(name, 'a'), flush=True)")
	clone.expect("app", "silent()", "[]")
	source.expect("app", "silent() == list(watchers)", "True")
}
