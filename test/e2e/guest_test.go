//go:build e2e && vm

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// These need CAP_SYS_RESOURCE, AppArmor or cgroup v2, which only the guest is sure to have.

func (p *pod) asUser(container string) *pod {
	sc := p.security(container)
	sc.RunAsUser = &cri.Int64Value{Value: 1000}
	sc.RunAsGroup = &cri.Int64Value{Value: 1000}
	sc.NoNewPrivs = true
	sc.Capabilities = &cri.Capability{DropCapabilities: []string{"ALL"}}
	return p
}

func TestGuestNonRootUser(t *testing.T) {
	source := newPod(t, "app").asUser("app").run()
	source.eval("app", "kept = 1")
	clone := source.roundTrip()
	clone.expect("app", "kept, os.getresuid(), os.getgid()", "(1, (1000, 1000, 1000), 1000)")
	clone.eval("app", "print('reopened', file=open('/dev/stdout', 'w'), flush=True)")
	clone.awaitLog("app", "reopened")
}

func TestGuestMemoryQoSReachesTheCgroup(t *testing.T) {
	p := idlePod(t)
	p.container("app").Linux.Resources.Unified = map[string]string{"memory.min": "16777216", "memory.high": "67108864"}
	const read = "cat /sys/fs/cgroup/memory.min /sys/fs/cgroup/memory.high"
	require.Equal(t, "16777216\n67108864", p.run().sh("app", read))
	clone := p.roundTrip()
	require.NoError(t, clone.resizeApp(&cri.LinuxContainerResources{Unified: map[string]string{"memory.high": "134217728"}}))
	require.Equal(t, "16777216\n134217728", clone.sh("app", read))
}

func TestGuestStoppedProcessStaysStopped(t *testing.T) {
	podWithAStoppedProcess(t).roundTrip().await("app", oneStoppedOneSleeping)
}

func TestGuestNginxWithUnprivilegedWorkers(t *testing.T) { testNginx(t, "nobody nogroup") }

func TestGuestAppArmorProfileIsTheRequests(t *testing.T) {
	profile := t.TempDir() + "/profile"
	writeFile(t, profile, "profile no-secrets flags=(attach_disconnected) { file, network, capability, signal, ptrace, unix, deny /etc/passwd r, }\n")
	mustRun(t, "apparmor_parser", "--replace", profile)
	for _, saved := range []cri.SecurityProfile_ProfileType{cri.SecurityProfile_Unconfined, cri.SecurityProfile_RuntimeDefault} {
		source := newPod(t, "app")
		source.security("app").Apparmor = &cri.SecurityProfile{ProfileType: saved}
		source.run().eval("app", "open('/etc/passwd').read()")

		clone := source.clone()
		clone.security("app").Apparmor = &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Localhost, LocalhostRef: "no-secrets"}
		clone.restore(source.checkpoint()).expect("app", "open('/proc/self/attr/current').read().strip()", "no-secrets (enforce)")
		_, err := clone.tryEval("app", "open('/etc/passwd')")
		require.ErrorContains(t, err, "PermissionError")
	}
}

func TestGuestPostgreSQLUnderLoad(t *testing.T) {
	const bin = "export PATH=/usr/lib/postgresql/17/bin:$PATH PGHOST=127.0.0.1 PGDATABASE=postgres; "
	source := newPod(t)
	source.add("db", "postgres", "sh", "-ec", bin+"initdb -N -A trust --no-locale /data/db; exec postgres -D /data/db -k /tmp -c jit=off")
	source.add("load", "postgres", "sh", "-c", bin+`until psql -qc 'create table t (n serial)'; do sleep 2; done
		echo 'insert into t default values' >/tmp/insert.sql; exec pgbench -n -f /tmp/insert.sql -c 2 -R 20 -T 100000`)
	source.mount("db", source.volume("empty-dir", "data"), "/data")
	source.asUser("db").asUser("load").run()
	rowsPass := func(p *pod, count string) string {
		return p.sh("db", bin+`until [ "$(psql -Atc 'select count(*) from t')" -gt $((`+count+` + 20)) ]; do sleep 2; done 2>/dev/null; psql -Atc 'select count(*) from t'`)
	}
	saved := rowsPass(source, "0")

	clone := source.roundTrip()
	rowsPass(clone, rowsPass(clone, saved))
	require.Equal(t, cri.ContainerState_CONTAINER_RUNNING, clone.statusOf("load").GetState(), "pgbench kept its connections")
	require.Equal(t, "t", clone.sh("db", bin+"psql -Atc 'select count(*) = count(distinct n) and min(n) = 1 from t'"))
}
