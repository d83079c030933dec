export CRI_SHIM_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/cri-shim
export CRI_SHIM_BINARY := $(CURDIR)/bin/cri-shim
# sudo resets PATH, and Go's own installer puts it here.
export PATH := $(PATH):/usr/local/go/bin

GIT := git -c safe.directory='$(CURDIR)'
# Before the first tag, the number of commits keeps packages in order.
ifndef VERSION
VERSION := $(shell $(GIT) describe --tags --dirty 2>/dev/null || \
	echo "v0.0.0-$$($(GIT) rev-list --count HEAD 2>/dev/null || echo 0).g$$($(GIT) describe --always --dirty 2>/dev/null)")
endif
export VERSION
PREFIX ?= /usr/local
ARCHES ?= amd64 arm64
# CRIU=none leaves Debian's CRIU out of the packages and the image. PUSH is a repository for the image.
CRIU ?= debian
PUSH ?=
# CONTAINERD lists the versions to test on, RUNC is one of 1.2, 1.5 and 1.6, and RUN picks tests, as for go test -run.
CONTAINERD ?= 2.4 2.2
RUNC ?= 1.5
RUN ?= .
# RACE=1 has test-e2e run a cri-shim that is built with the race detector.
RACE ?=

# What depends on runc's version: its flags for CRIU, and the calls that the wrapper parses.
OLD_RUNC_TESTS := Ordinary|Commands|CheckpointedAgain|Loopback|OutsideConnection|LocksAndDeleted|HostNetwork|LazyRestore(Survives|OfMany)|WarmStart(ByName|FallsBack)|Doctor|Runc
# What depends on containerd's version: its API, its shim, NRI, and the calls that cri-shim stands in for.
OLD_CONTAINERD_TESTS := $(OLD_RUNC_TESTS)|Containerd|Resize|Pinned|Plugin|Inspect|Twin|RestorePod|MiddleOfAnAct|InterruptedStart|Outlives|DuringTheFreeze|Pull|Attach|Crictl|RestoreNames|WouldLose|ResourceLimits|WritableLayer|ImageVolume|KeptFrom
# These wait for no image collection and need no Tomcat.
SHORT_CLUSTER_TESTS := NodeIsReady|EverydayPod|ResizeOfAContainer|ChangesLeadToANewCapture|RestoreByName|StatefulSet|Examples/^(go|node|uvicorn)$$

# A refusal for want of a kernel feature can be tested only where the feature is missing, so those
# tests have build tags. The guest has both features, and tests that they work.
E2E_TAGS := e2e
ifeq ($(wildcard /sys/fs/cgroup/cgroup.controllers),)
E2E_TAGS := $(E2E_TAGS),cgroupv1
endif
ifeq ($(shell grep -c '^VmFlags.* sd' /proc/self/smaps 2>/dev/null),0)
E2E_TAGS := $(E2E_TAGS),nosoftdirty
endif

# The guest's CPU is emulated, so it runs the tests whose outcome may differ there.
GUEST_TESTS := ^TestGuest|LargeMemory|CPUMasks|EarlyStartOfAForked|NotThrottled|KeepsAPodsQuota|NewSandboxFinds|InterruptedStartOf|ThawThatFails|WarmStartByName|LazyRestoreSurvives|Ordinary|OwnCgroup|CheckpointedAgain|SharedPID|SysV|SleepIs|Inotify|SQLite|EverySocketOption|EditedRepairs|TransientState|FilesInMemory|ProcessState|HidesFromAChild|HostNetworkPod|KillOfCRIU|Cancellation|TestDoctor\b|DoctorListsFrozen|ClonesOf(OpenSSL|Go)|NearMisses|ForkFlags|TestClocks|HookCommandRuns|HooksKeepClients|UnpreparedSource

RELEASES := $(shell grep '^[0-9a-f]' test/lists/releases.txt)
TOOLS := test/tools/install.sh
NODE := packages runc criu cni image-busybox image-redis
WORKLOADS := cri-tools checkpointctl image-nginx image-python libcrypto-debian
# The tests of the runtime hooks and of OpenSSL run these.
RUNTIMES := image-node image-numpy image-ruby image-tomcat jdk-debian aspectj
# With the build tag conda, the tests in test/lists/conda.txt need these too.
CONDA_TOOLS := libcrypto-conda image-java8 image-java25
CLUSTER := etcd kubernetes image-tomcat docker-registry
NODES_WITH_SYSTEMD := packages systemd runc cni image-busybox containerd-2.4 etcd kubernetes helm-4
# Each list of examples has one of the tools that their images are made from.
SHORT_EXAMPLES := go node uvicorn
SHORT_EXAMPLE_TOOLS := image-node image-uvicorn
EXAMPLES := $(SHORT_EXAMPLES) django tomcat aspnet mariadb supervisord sqlite
EXAMPLE_TOOLS := $(SHORT_EXAMPLE_TOOLS) image-django image-tomcat image-postgres dotnet image-dotnet image-mariadb image-supervisor image-python
STAGE_EXAMPLES := test/tools/stage-examples.sh bin/examples
GUEST := $(NODE) $(WORKLOADS) containerd-2.4 image-postgres guest-packages guest
BUILD := CGO_ENABLED=0 go build -buildvcs=false
ON_NODE := CGO_ENABLED=0 go test -count 1 -timeout 60m -exec '$(CURDIR)/bin/isolate' $(TESTFLAGS)
RUN_E2E = set -e; for version in $(CONTAINERD); do \
	CRI_SHIM_CONTAINERD=$$version CRI_SHIM_RUNC=$(RUNC) $(if $(RACE),CRI_SHIM_BINARY='$(CURDIR)/bin/race/cri-shim') \
	$(ON_NODE) -tags $(E2E_TAGS) -run '$(RUN)' ./test/e2e; done

.PHONY: build lint install package demo test test-unit test-release test-e2e test-upgrade test-install test-cluster soak bench bench-node bench-guest
.PHONY: generate test-helm test-migration bench-agent build-race test-e2e-matrix test-cluster-short test-services test-services-random test-upgrade-release test-upgrade-containerd
.PHONY: conformance conformance-shim test-vm test-vm-e2e test-vm-numa test-vm-units test-vm-cluster isolate critest root

build:
	$(BUILD) -ldflags '-s -X main.stamped=$(VERSION)' -o bin/ ./cmd/cri-shim

build-race:
	CGO_ENABLED=1 go build -buildvcs=false -race -ldflags '-w -X main.stamped=$(VERSION)' -o bin/race/ ./cmd/cri-shim

lint:
	@$(TOOLS) golangci-lint python-lint javascript-lint
	go vet -tags root,e2e,vm,units,upgrade,soak,cluster,bench,release,services,helm,migration,cgroupv1,nosoftdirty ./...
	$(CRI_SHIM_TOOLS)/golangci-lint/golangci-lint run
	test/tools/lint-examples.sh
	@$(TOOLS) ruby-lint
	test/tools/lint-interpreted-hooks.sh
	@$(TOOLS) jdk checkstyle
	test/tools/lint-java.sh
	@$(TOOLS) helm-4 promtool controller-gen
	test/tools/lint-chart.sh

generate:
	@$(TOOLS) controller-gen
	test/tools/generate.sh

install: build
	packaging/stage.sh bin/cri-shim '$(DESTDIR)' '$(PREFIX)'

package: build
	@$(TOOLS) nfpm
	CRIU='$(CRIU)' packaging/build.sh $(ARCHES)

.PHONY: image
image:
	CRIU='$(CRIU)' PUSH='$(PUSH)' packaging/image.sh $(ARCHES)

demo: isolate
	@$(TOOLS) $(NODE) containerd-2.4
	@$(BUILD) -o bin/ ./test/cmd/demo
	@bin/isolate bin/demo
	@echo; echo 'building Kubernetes and the image for the second part (about ten minutes the first time)'
	@$(TOOLS) $(NODES_WITH_SYSTEMD) image-tomcat
	@$(MAKE) --no-print-directory --silent image ARCHES=$$(go env GOARCH)
	@$(BUILD) -o bin/ ./test/cmd/demo-cluster
	@bin/isolate bin/demo-cluster

test: test-unit test-release test-upgrade test-e2e-matrix

test-unit: root
	@$(TOOLS) packages
	go test -race -tags root ./...

test-release: isolate
	@$(TOOLS) $(addprefix release@,$(RELEASES))
	CRI_SHIM_RELEASE=$(lastword $(RELEASES)) $(ON_NODE) -tags release ./test/release

test-e2e: isolate $(if $(RACE),build-race)
	@$(TOOLS) $(NODE) $(WORKLOADS) $(RUNTIMES) $(addprefix containerd-,$(CONTAINERD)) $(filter-out runc-1.5,runc-$(RUNC))
	$(RUN_E2E)

# Most tests need a node to themselves and keep one core busy, so two nodes run side by side.
# The race detector's run is the longest, and is split by test name into parts of about equal length.
# The jobs build nothing, as two would write the same files: run them through test-e2e-matrix.
E2E_JOBS := e2e-race-1 e2e-race-2 e2e-old-containerd e2e-old-runc
.PHONY: $(E2E_JOBS)

test-e2e-matrix: isolate build-race
	@$(TOOLS) $(NODE) $(WORKLOADS) $(RUNTIMES) containerd-2.2 containerd-2.4 runc-1.2 runc-1.6
	$(MAKE) --no-print-directory --jobs 2 --output-sync=target $(E2E_JOBS)

$(E2E_JOBS): CONTAINERD = 2.4
e2e-race-1 e2e-race-2: RACE = 1
e2e-race-1 e2e-race-2: RUNC = 1.6
e2e-race-1: RUN = ^Test[A-N]
e2e-race-2: RUN = ^Test[^A-N]
e2e-old-containerd: CONTAINERD = 2.2
e2e-old-containerd: RUN = $(OLD_CONTAINERD_TESTS)
e2e-old-runc: RUNC = 1.2
e2e-old-runc: RUN = $(OLD_RUNC_TESTS)
$(E2E_JOBS):
	$(RUN_E2E)

test-upgrade: test-upgrade-release test-upgrade-containerd

test-upgrade-containerd: isolate
	@$(TOOLS) $(NODE) $(WORKLOADS) containerd-2.2 containerd-2.4
	CRI_SHIM_CONTAINERD=2.2 $(ON_NODE) -tags e2e,upgrade -run TestUpgradeOfContainerd ./test/e2e

test-upgrade-release: isolate
	@$(TOOLS) $(NODE) $(WORKLOADS) containerd-2.4 $(addprefix release@,$(RELEASES))
	set -e; for release in $(RELEASES); do CRI_SHIM_RELEASE=$$release $(ON_NODE) -tags e2e,upgrade -run TestUpgradeFromTheRelease ./test/e2e; done

# It has a target of its own because it needs npm and micromamba.
.PHONY: test-opentelemetry
test-opentelemetry: isolate
	@$(TOOLS) $(NODE) containerd-2.4 image-python image-node opentelemetry-python opentelemetry-node
	$(ON_NODE) -tags e2e,opentelemetry -run TestFreshTraceIDs ./test/e2e

soak: isolate
	@$(TOOLS) $(NODE) containerd-2.4
	$(ON_NODE) -tags e2e,soak -run TestSoak -v ./test/e2e >bin/soak.log; status=$$?; grep -v 'TestSoak/' bin/soak.log; exit $$status

bench: bench-node bench-agent bench-guest

bench-node: isolate
	@$(TOOLS) $(NODE) $(WORKLOADS) containerd-2.4 bench-packages docker-registry
	@$(TOOLS) $(RUNTIMES)
	CRI_SHIM_CHART='$(CURDIR)/bin/performance.svg' $(ON_NODE) -tags e2e,bench -run '^$$' -bench '$(RUN)' -benchtime 1x ./test/e2e

bench-agent: ARCHES = $(shell go env GOARCH)
bench-agent: isolate image
	@$(TOOLS) $(NODES_WITH_SYSTEMD) image-uvicorn
	@$(STAGE_EXAMPLES) uvicorn
	$(ON_NODE) -tags helm -run '^$$' -bench . -benchtime 1x ./test/helm

bench-guest:
	@$(MAKE) --no-print-directory test-vm-e2e RUN=TestGuestPreCopy

test-install: isolate package
	@$(TOOLS) $(NODE) containerd-2.4
	@$(BUILD) -o bin/ ./test/cmd/demo
	test/install.sh

test-cluster: isolate
	@$(TOOLS) $(NODE) containerd-2.4 $(CLUSTER)
	$(ON_NODE) -tags cluster -run '$(RUN)' -bench '$(RUN)' -skip Examples -benchtime 1x -v ./test/cluster

test-cluster-short: isolate
	@$(TOOLS) $(NODE) containerd-2.4 etcd kubernetes $(SHORT_EXAMPLE_TOOLS)
	@$(STAGE_EXAMPLES) $(SHORT_EXAMPLES)
	$(ON_NODE) -tags cluster -run '$(SHORT_CLUSTER_TESTS)' ./test/cluster

test-helm: ARCHES = $(shell go env GOARCH)
test-helm: isolate image
	@$(TOOLS) $(NODES_WITH_SYSTEMD) docker-registry image-redis image-uvicorn
	@$(STAGE_EXAMPLES) uvicorn
	$(ON_NODE) -tags helm -parallel 6 -run '$(RUN)' ./test/helm

test-migration: ARCHES = $(shell go env GOARCH)
test-migration: isolate image
	@$(TOOLS) $(NODES_WITH_SYSTEMD) docker-registry image-redis image-postgres image-not-root
	$(ON_NODE) -tags helm,migration -run 'TestMigration/($(RUN))' -v ./test/helm

test-services: isolate
	@$(TOOLS) $(NODE) containerd-2.4 etcd kubernetes $(EXAMPLE_TOOLS)
	@$(STAGE_EXAMPLES) $(EXAMPLES)
	$(ON_NODE) -tags cluster -run 'Examples/($(RUN))' -bench 'Examples/($(RUN))' -benchtime 1x -v ./test/cluster

# The runtimes of the examples whose random numbers test-e2e does not check, as their tools are large.
test-services-random: isolate
	@$(TOOLS) $(NODE) containerd-2.4 dotnet image-dotnet image-mariadb
	@test/tools/build-dotnet.sh test/e2e/testdata/dotnet bin/examples/dotnet-draws
	$(ON_NODE) -tags e2e,services -run TestServiceOn ./test/e2e

# The two passes mostly wait, so they run side by side.
conformance: critest
	bin/isolate bin/conformance run bare bin/bare.json & bin/isolate bin/conformance run shim bin/shim.json; wait
	bin/conformance compare bin/bare.json bin/shim.json

conformance-shim: critest
	bin/isolate bin/conformance run shim bin/shim.json
	bin/conformance compare bin/shim.json

critest: isolate
	@$(TOOLS) $(NODE) containerd-2.4 image-nginx image-shell critest
	@$(BUILD) -o bin/ ./test/cmd/conformance
	@rm -f bin/bare.json bin/shim.json

test-vm: test-vm-numa test-vm-units test-vm-cluster test-vm-e2e

test-vm-e2e test-vm-numa: bin/e2e.test
.PHONY: bin/e2e.test
bin/e2e.test: root build
	@$(TOOLS) $(GUEST)
	CGO_ENABLED=0 go test -tags e2e,vm -c -o $@ ./test/e2e

test-vm-e2e:
	test/vm/boot.sh "/payload/bin/e2e.test -test.v -test.parallel 1 -test.timeout 80m -test.run '$(if $(filter .,$(RUN)),$(GUEST_TESTS),$(RUN))'"

test-vm-numa:
	test/vm/numa.sh

test-vm-units: ARCHES = amd64
test-vm-units: root package
	@$(TOOLS) $(GUEST)
	CGO_ENABLED=0 go test -tags e2e,units -c -o bin/units.test ./test/e2e
	cp dist/cri-shim_*_amd64.deb bin/cri-shim.deb
	test/vm/boot.sh "$$(cat test/vm/units.sh)"

test-vm-cluster: root build
	@$(TOOLS) $(GUEST) kubernetes image-tomcat image-node
	@$(STAGE_EXAMPLES) go node
	CGO_ENABLED=0 go test -tags cluster,vm -c -o bin/cluster.test ./test/cluster
	GUEST_TOOLS='kubernetes image-tomcat image-node' test/vm/boot.sh '/payload/bin/cluster.test -test.v -test.timeout 80m -test.run "^TestGuest.*($(RUN))"' -smp 2 -m 6G

isolate: root
	@echo 'building cri-shim and the test node (a minute or two the first time)'
	@$(MAKE) --no-print-directory --silent build
	@$(BUILD) -o bin/ ./test/cmd/isolate

root:
	@[ "$$(id -u)" = 0 ] || { echo 'this starts containerd and CRIU: run it with sudo' >&2; exit 1; }
