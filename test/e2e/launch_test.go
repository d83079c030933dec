//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// These expressions are "hooked" or "plain".
const (
	nodeState   = `(Object.keys(require.cache).some((name) => name.endsWith("/hook.cjs")) ? "hooked" : "plain")`
	pythonState = `("hooked" if "cri_shim_hook" in __import__("sys").modules else "plain")`
	rubyState   = `(defined?(CriShimHook) ? "hooked" : "plain")`
)

// launchCase is a shell script, and the lines that it prints, joined with spaces.
type launchCase struct{ name, script, want string }

// launchPod has the image once more at /jail, which has no /dev/cri-shim.
func launchPod(t *testing.T, image string) *pod {
	allowWarmStarts(t)
	p := newPod(t).annotate("warm-start", "manual")
	p.add("app", image)
	p.mount("app", node.Tool("image-"+image), "/jail").Readonly = true
	return p
}

// testLaunches runs the cases in one container, as scripts that the container's command does not name.
func testLaunches(t *testing.T, p *pod, cases []launchCase) {
	dir := t.TempDir()
	var all strings.Builder
	for i, c := range cases {
		name := string(rune('a' + i))
		writeFile(t, dir+"/"+name, c.script)
		all.WriteString("echo " + name + ": $(sh /cases/" + name + " 2>&1)\n")
	}
	p.mount("app", dir, "/cases").Readonly = true
	p.container("app").Command = []string{"sh", "-c", "cd /tmp\n" + all.String()}
	require.Zero(t, p.run().awaitExit("app"))
	var lines []string
	eventually(t, func() (err error) {
		lines, err = n.LogLines(ctx(t), p.ids["app"])
		lines = slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "cri-shim: ") })
		return unless(err == nil && len(lines) == len(cases), "the log has %q", lines)
	})
	for i, c := range cases {
		t.Run(c.name, func(t *testing.T) { require.Equal(t, c.want, strings.TrimSpace(lines[i][len("a:"):])) })
	}
}

func TestLaunchOfNode(t *testing.T) {
	// Debian's Node warns if its file of certificates is missing, and only an installation makes the usual one.
	p := launchPod(t, "node").setEnv("app", "STATE", nodeState, "NODE_NO_WARNINGS", "1", "NODE_EXTRA_CA_CERTS", "/etc/debian_version")
	testLaunches(t, p, []launchCase{
		{
			"a default, as Paketo gives it",
			`export NODE_OPTIONS=${NODE_OPTIONS---use-openssl-ca}; node -p "$STATE + ' ' + process.env.NODE_OPTIONS"`,
			"hooked --use-openssl-ca",
		},
		{
			"a default in a script that Node starts",
			`node -e 'require("child_process").execSync("echo ${NODE_OPTIONS-unset}; node -p \"$STATE\"", {stdio: "inherit", shell: "sh"})'`,
			"unset hooked",
		},
		{
			"a default in a file of variables",
			`echo NODE_OPTIONS=--title=own >.env; node --env-file .env -p "[$STATE, process.title, process.execArgv[0]].join(' ')"`,
			"hooked own --env-file",
		},
		{"the permission model", `node --experimental-permission --allow-fs-read=/tmp/* -p "$STATE"`, "plain"},
		{
			"children in a chroot and under the permission model",
			`node -e 'for (const command of ["chroot /jail node", "node --experimental-permission"])
				require("child_process").execSync(command + " -p \"$STATE\"", {stdio: "inherit", shell: "sh"})'`,
			"plain plain",
		},
		{
			"worker threads",
			`echo "require('fs').writeSync(1, $STATE + ' ')" >worker.cjs
			node -e 'const { Worker, SHARE_ENV } = require("worker_threads"); class Own extends Worker {}
				for (const options of [undefined, {env: {}}, {execArgv: []}, {env: SHARE_ENV, execArgv: []}]) new Own("./worker.cjs", options)'`,
			"hooked hooked hooked hooked",
		},
	})
}

func TestLaunchOfPython(t *testing.T) {
	p := launchPod(t, "python").setEnv("app", "PRINT", "import os; print("+pythonState+", os.getenv('PYTHONPATH'))")
	testLaunches(t, p, []launchCase{
		{"a default", `PYTHONPATH=${PYTHONPATH:-/own} python3 -c "$PRINT"`, "hooked /own"},
		{"an emptied environment", `env -i /usr/bin/python3 -c "$PRINT"`, "hooked None"},
		{"isolated", `python3 -uI -c "$PRINT"`, "plain None"},
		{"executed by itself, in a thread", `python3 -c 'import os, threading
threading.Thread(target=os.execv, args=("/usr/bin/python3", ["python3", "-c", os.environ["PRINT"]])).start()'`, "hooked None"},
		{"not run twice after a failed execve", `python3 -c 'import os
print("once", flush=True)
try: os.execv("/usr/bin/python3", ["x" * 200000])
except OSError: open("/etc/passwd")'`, "once"},
		{
			"a script keeps its name, arguments, input and descriptors",
			`printf '#!/usr/bin/python3 -u\n%s\n%s\n' "$PRINT" 'import sys; print(open("/proc/self/comm").read(), sys.argv, input(), os.listdir("/proc/self/fd"))' >tool
			chmod +x tool; echo input | ./tool '' ./tool`,
			"hooked None tool ['./tool', '', './tool'] input ['0', '1', '2', '3']",
		},
		{
			"a large environment, and one that the loader reads",
			`large=$(printf %0100000d 0)
			A=$large B=$large C=$large GLIBC_TUNABLES=glibc.malloc.arena_max=2:glibc.malloc.perturb=0 python3 -c "$PRINT, print(len(os.getenv('C')), os.getenv('GLIBC_TUNABLES'))"`,
			"hooked None 100000 glibc.malloc.arena_max=2:glibc.malloc.perturb=0",
		},
		{"side by side", `for i in 1 2 3 4 5 6 7 8; do python3 -c "$PRINT" >out$i & done; wait; cat out? | uniq -c`, "8 hooked None"},
		{
			"set-user-ID",
			`cp /usr/bin/python3 /usr/bin/python-root; chmod u+s /usr/bin/python-root; su app -c '/usr/bin/python-root -c "$PRINT, print(os.getuid(), os.geteuid())"'`,
			"plain None 1000 0",
		},
	})
}

func TestLaunchOfRuby(t *testing.T) {
	// This lets the process read only the files below /usr (Landlock).
	const landlock = `def address(bytes) = [$kept = bytes].pack("P").unpack1("Q")
		read_file = 4; rules = syscall(444, address([read_file].pack("Q")), 8, 0)
		syscall(445, rules, 1, address([read_file, IO.sysopen("/usr")].pack("Ql")), 0); syscall(446, rules, 0)`
	p := launchPod(t, "ruby").setEnv("app", "PRINT", "puts "+rubyState+", ENV.fetch('RUBYOPT', 'unset')")
	p.security("app").NoNewPrivs = true
	testLaunches(t, p, []launchCase{
		{"a default", `RUBYOPT=${RUBYOPT:--W0 --disable-gems} ruby -e "$PRINT"`, "hooked -W0 --disable-gems"},
		{"a program that links it", `cp /usr/bin/ruby server; ./server --disable-gems -e "$PRINT"`, "hooked unset"},
		{"a sandbox that hides the hook", `ruby --disable-gems -e '` + landlock + `; exec("ruby", "--disable-gems", "-e", ENV["PRINT"])'`, "plain unset"},
		{"a child in a chroot", `ruby --disable-gems -e 'system("chroot", "/jail", "ruby", "--disable-gems", "-e", ENV["PRINT"])'`, "plain unset"},
	})
}

func TestLaunchOfJava(t *testing.T) {
	// An agent's classes are loaded before the version is printed.
	const state = `state() { "$@" -XX:TieredStopAtLevel=1 -verbose:class -version >out 2>&1 && { grep -q crishim.Hook out && echo hooked || echo plain; }; }; `
	for _, java := range javaRuntimes {
		t.Run(java.image, func(t *testing.T) {
			testLaunches(t, launchPod(t, java.image).setEnv("app", "JAVA", java.program, "LIB", "/"+java.libraries), []launchCase{
				{"the first line of its version", state + `state $JAVA; grep -v '^\[' out | head -n 1 | cut -c 1-15`, "hooked openjdk version"},
				{"a launcher that executes itself again", state + `mkdir -p other/lib/server; touch other/lib/server/libjvm.so; LD_LIBRARY_PATH=/tmp/other/lib/server state $JAVA`, "hooked"},
				{"an option that forbids agents", state + `echo -XX:+RecordDynamicDumpInfo >options; state $JAVA -XX:+IgnoreUnrecognizedVMOptions -XX:VMOptionsFile=options`, "plain"},
				{"a cache of classes", state + `state $JAVA -XX:+IgnoreUnrecognizedVMOptions -XX:AOTCache=app.aot`, "plain"},
				{"a chroot", state + `LD_LIBRARY_PATH=$LIB:$LIB/jli state chroot /jail $JAVA`, "plain"},
			})
		})
	}
}

func TestLaunchWithMusl(t *testing.T) {
	testLaunches(t, launchPod(t, "musl"), []launchCase{
		{"a runtime", `ruby`, "started with -r/dev/cri-shim/ruby/hook.rb"},
		{"one that runs before its first open is not run twice", `/usr/bin/ruby-alone`, "started with nothing"},
	})
}

// Nothing in the container's settings shows that it has Java.
func TestLaunchOfABuildpacksJava(t *testing.T) {
	const home = "/layers/paketo-buildpacks_bellsoft-liberica/jre"
	scripts := t.TempDir()
	writeFile(t, scripts+"/launcher", `. /cnb/exec.d; exec java -cp /classes "$@"`)
	writeFile(t, scripts+"/exec.d", `export JAVA_HOME=`+home+` PATH=`+home+`/bin:$PATH JAVA_TOOL_OPTIONS="-Xmx32m -XX:+UseSerialGC `+quickCompiler+`"`)
	source := newPod(t)
	source.add("app", "node", "sh", "/cnb/launcher", "SessionIds")
	source.mount("app", scripts, "/cnb").Readonly = true
	source.mount("app", node.Tool("jdk-debian"), home).Readonly = true
	source.mount("app", compileJava(t), "/classes").Readonly = true
	require.Empty(t, repeating(t, captureForClones(t, source).drawFromAll(1, draw)))
}

func TestLaunchInAnImageWithoutAShell(t *testing.T) {
	const name = "distroless"
	tree, err := node.Tree("python")
	require.NoError(t, err)
	image, err := node.NewImage(v1.Config{}, tree)
	require.NoError(t, err)
	require.NoError(t, n.Registry.Push(name, image))
	_, err = n.Images.PullImage(ctx(t), &cri.PullImageRequest{Image: &cri.ImageSpec{Image: node.Image(name)}})
	require.NoError(t, err)
	pulled.Store(name, func() error { return nil })

	allowWarmStarts(t)
	p := newPod(t).annotate("warm-start", "manual")
	p.add("app", name, "python3", "-c", "import shutil; print("+pythonState+", shutil.which('sh'))")
	p.security("app").RunAsUser = &cri.Int64Value{Value: 65532}
	p.security("app").ReadonlyRootfs = true
	p.security("app").NoNewPrivs = true
	p.security("app").Capabilities = &cri.Capability{DropCapabilities: []string{"ALL"}}
	p.run().awaitLog("app", "hooked None")
}

// watchedPod runs an agent, and returns its watcher.
func watchedPod(t *testing.T, signal string) (p *pod, watcher int) {
	allowWarmStarts(t)
	p = automaticPod(newPod(t, "app"), "").annotate("warm-start", signal).run()
	watcher = p.helper("launch-watcher")
	require.NotZero(t, watcher)
	return p, watcher
}

func (p *pod) stateOfNewChild() string {
	return p.eval("app", "__import__('subprocess').check_output(['python3', '-c', %q], text=True).strip()", "print"+pythonState)
}

func (p *pod) awaitNoWatcher() {
	eventually(p.t, func() error { return unless(p.helper("launch-watcher") == 0, "the watcher still runs") })
}

func TestLaunchWatcherLeavesExecAloneAndEndsWithTheContainer(t *testing.T) {
	p, _ := watchedPod(t, "manual")
	require.Contains(t, p.stateOfNewChild(), "hooked")
	require.Contains(t, p.sh("app", "python3 -c 'print"+pythonState+"'"), "plain")
	_, err := n.StopContainer(ctx(t), &cri.StopContainerRequest{ContainerId: p.ids["app"]})
	require.NoError(t, err)
	p.awaitNoWatcher()
}

func TestLaunchWatcherEndsWithTheCapture(t *testing.T) {
	p, _ := watchedPod(t, "tcp:9000")
	p.becomeReady().awaitCaptured().awaitNoWatcher()
}

func TestLaunchGoesOnWithoutItsWatcher(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			p, watcher := watchedPod(t, "manual")
			require.NoError(t, syscall.Kill(watcher, signal))
			require.Contains(t, p.stateOfNewChild(), "plain")
			p.awaitNoWatcher()
		})
	}
}

// Its runtime has its hook by then, but nobody would hear of a read of /etc/hostname.
func TestPodThatHasLostItsWatcherIsNotCaptured(t *testing.T) {
	p, watcher := watchedPod(t, "tcp:9000")
	p.eval("app", "0")
	require.NoError(t, syscall.Kill(watcher, syscall.SIGKILL))
	p.awaitNoWatcher()
	message, _ := p.becomeReady().awaitFindings()
	require.Contains(t, message, "the process that observed its start has ended early")
}

func TestLaunchWatcherSeesEachReadOfTheName(t *testing.T) {
	p, _ := watchedPod(t, "tcp:9000")
	p.eval("app", "os.read(os.open('/etc/../etc/hostname', os.O_RDONLY), 99); __import__('subprocess').check_output(['cat', '/proc/sys/kernel/hostname'])")
	_, paste := p.becomeReady().awaitFindings()
	require.Equal(t, []string{"hostname:proc", "hostname:python3.13"}, paste)
}
