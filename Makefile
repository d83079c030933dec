export CRI_SHIM_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/cri-shim
export CRI_SHIM_BINARY := $(CURDIR)/bin/cri-shim
# sudo resets PATH, and Go's own installer puts it here.
export PATH := $(PATH):/usr/local/go/bin
# With one setting for all, the linters, the tests and the build share their compiled packages.
export CGO_ENABLED := 0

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
CONTAINERD ?= 2.4
RUNC ?= 1.6
# OLD_CONTAINERD lists those for test-old-containerd, of 2.0 to 2.3.
OLD_CONTAINERD ?= 2.0
RUN ?= .
# RACE=1 has test-e2e run a cri-shim that is built with the race detector.
RACE ?=

# A refusal for want of a kernel feature can be tested only where the feature is missing, so those
# tests have build tags. The guest has both features, and tests that they work.
E2E_TAGS := e2e
ifeq ($(wildcard /sys/fs/cgroup/cgroup.controllers),)
E2E_TAGS := $(E2E_TAGS),cgroupv1
endif
ifeq ($(shell grep -c '^VmFlags.* sd' /proc/self/smaps 2>/dev/null),0)
E2E_TAGS := $(E2E_TAGS),nosoftdirty
endif

ALL_TAGS := root,e2e,vm,units,upgrade,soak,cluster,bench,release,services,helm,manual,migration,size,opentelemetry,cgroupv1,nosoftdirty

# $(call listed,LISTS) is the pattern of the tests in those files of test/lists.
listed = $(shell test/lists/pattern.sh $1)
# With picked, RUN takes the lists' place. With within, it picks among their subtests.
picked = $(if $(filter .,$(RUN)),$(call listed,$1),$(RUN))
within = $(shell WITHIN='$(RUN)' test/lists/pattern.sh $1)

RELEASES := $(shell grep -o '^[0-9a-f]\+' test/lists/releases.txt)
CHART_RELEASES := $(shell sed -n 's/^\([0-9a-f]\+\) chart$$/\1/p' test/lists/releases.txt)

TOOLS := test/tools/install.sh
NODE := runc criu cni image-busybox image-redis
WORKLOADS := cri-tools checkpointctl image-nginx image-python libcrypto-debian
# The tests of the runtime hooks and of OpenSSL run these.
RUNTIMES := image-consumer image-mesh image-musl image-node image-numpy image-ruby image-tomcat jdk-debian aspectj netty go-programs
E2E := $(NODE) $(WORKLOADS) $(RUNTIMES)
# With the build tag conda, the tests in test/lists/conda.txt need these too.
CONDA_TOOLS := libcrypto-conda image-java8 image-java25
CLUSTER := $(NODE) containerd-2.4 etcd kubernetes
NODES_WITH_SYSTEMD := systemd $(CLUSTER) helm-4
RELEASED_CHARTS := $(foreach commit,$(CHART_RELEASES),release@$(commit) release-image@$(commit))
SMALL_GUEST := runc criu cni containerd-2.4 image-busybox
GUEST := $(NODE) $(WORKLOADS) containerd-2.4 image-postgres

EXAMPLES := go node uvicorn django tomcat aspnet mariadb supervisord sqlite
# What each example is built with, and what its image is made from.
example-node: EXAMPLE_TOOLS = image-node
example-uvicorn: EXAMPLE_TOOLS = image-uvicorn
example-django: EXAMPLE_TOOLS = image-django
example-tomcat: EXAMPLE_TOOLS = image-tomcat image-postgres
example-aspnet: EXAMPLE_TOOLS = dotnet image-dotnet
example-mariadb: EXAMPLE_TOOLS = image-mariadb
example-supervisord: EXAMPLE_TOOLS = image-supervisor
example-sqlite: EXAMPLE_TOOLS = image-python

MAKEFLAGS += --no-print-directory
BUILD := go build -buildvcs=false
# make lint runs go vet. go test would analyse every dependency a second time.
TEST := go test -vet off -count 1 -timeout 60m $(TESTFLAGS)
ON_NODE := $(TEST) -exec '$(CURDIR)/bin/isolate'
# $(call e2e,CONTAINERD,RUNC,PATTERN,MORE-TAGS) runs test/e2e, which starts several nodes itself. Subtests can be picked only on one.
e2e = CRI_SHIM_CONTAINERD=$1 CRI_SHIM_RUNC=$2 $(if $(findstring /,$3),$(ON_NODE),$(TEST)) -tags '$(E2E_TAGS),$4' -run '$3' ./test/e2e
# $(call in_guest,TOOLS,FILES) starts a command that boots the guest, with those tools and files of bin/.
in_guest = $(TOOLS) guest-packages guest $1 && GUEST_TOOLS='$1' GUEST_FILES='$2'

.PHONY: build build-race lint generate install package image demo check test test-unit test-release test-e2e test-race test-race-short test-old-containerd
.PHONY: test-old-runc test-conda test-upgrade test-upgrade-release test-upgrade-containerd test-upgrade-chart test-opentelemetry soak
.PHONY: bench bench-node bench-ready bench-new-node bench-keys bench-agent bench-size bench-guest test-install test-cluster test-cluster-short test-helm test-migration
.PHONY: test-manual test-size test-migration-short test-services test-services-random conformance conformance-shim critest test-vm guest-tests test-vm-short
.PHONY: test-vm-e2e test-vm-numa test-vm-units test-vm-cluster tools-of-test tools-of-clusters native-image isolate packages
.PHONY: $(EXAMPLES:%=example-%)

build:
	$(BUILD) -ldflags '-s -X main.stamped=$(VERSION)' -o bin/ ./cmd/cri-shim

build-race: packages
	CGO_ENABLED=1 $(BUILD) -race -ldflags '-w -X main.stamped=$(VERSION)' -o bin/race/ ./cmd/cri-shim

lint:
	go vet -tags $(ALL_TAGS) ./...
	go vet -tags e2e,conda ./test/e2e
	@$(TOOLS) golangci-lint python-lint javascript-lint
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
	go test ./host/settings ./cmd/cri-shim ./test/docs -run IsCurrent -update

install: build
	packaging/stage.sh bin/cri-shim '$(DESTDIR)' '$(PREFIX)'

package: build
	@$(TOOLS) nfpm
	CRIU='$(CRIU)' packaging/build.sh $(ARCHES)

image:
	CRIU='$(CRIU)' PUSH='$(PUSH)' packaging/image.sh $(ARCHES)

demo: isolate
	@echo 'building Kubernetes and the image (about ten minutes the first time)'
	@$(TOOLS) $(NODES_WITH_SYSTEMD) image-tomcat
	@$(MAKE) --silent native-image
	@$(BUILD) -o bin/ ./test/cmd/demo
	@bin/isolate bin/demo

# A few packages mostly wait, so more of them run at once than there are cores.
UNIT_TEST := $(TEST) -p $(shell echo $$((2 * $$(nproc) + 1)))

check:
	$(UNIT_TEST) ./...

# Each of the first four keeps all cores busy. The others have one node each, and mostly wait.
test: isolate tools-of-test
	@$(MAKE) --jobs 1 --old-file isolate test-unit test-e2e test-old-containerd test-old-runc
	@$(MAKE) --jobs 3 --output-sync=target --old-file isolate test-release test-upgrade

test-unit: packages
	CGO_ENABLED=1 $(UNIT_TEST) -race -tags root ./...

test-release: isolate
	@$(TOOLS) $(RELEASES:%=release@%)
	CRI_SHIM_RELEASE=$(lastword $(RELEASES)) $(ON_NODE) -tags release ./test/release

test-e2e: isolate $(if $(RACE),build-race)
	@$(TOOLS) $(E2E) $(CONTAINERD:%=containerd-%) $(filter-out runc-1.5,runc-$(RUNC))
	set -e; for version in $(CONTAINERD); do \
		$(if $(RACE),CRI_SHIM_BINARY='$(CURDIR)/bin/race/cri-shim') $(call e2e,$$version,$(RUNC),$(RUN)); done

test-race:
	@$(MAKE) test-e2e RACE=1

test-race-short: isolate build-race
	@$(TOOLS) $(E2E) containerd-2.4
	CRI_SHIM_BINARY='$(CURDIR)/bin/race/cri-shim' $(call e2e,2.4,1.5,$(call listed,race))

test-old-containerd: isolate
	@$(TOOLS) $(E2E) $(OLD_CONTAINERD:%=containerd-%)
	@set -e; for version in $(OLD_CONTAINERD); do echo "the tests that depend on containerd, on $$version"; \
		$(call e2e,$$version,1.5,$(call listed,old-containerd old-runc)); done

# It runs on containerd's long-term release, so that CI covers that too.
test-old-runc: isolate
	@$(TOOLS) $(E2E) containerd-2.3 runc-1.2
	@echo 'the tests that depend on runc, on 1.2 and containerd 2.3'
	@$(call e2e,2.3,1.2,$(call listed,old-runc))

test-conda: isolate
	@$(TOOLS) $(E2E) containerd-2.4 $(CONDA_TOOLS)
	$(call e2e,2.4,1.5,$(call listed,conda),conda)

test-upgrade: test-upgrade-release test-upgrade-containerd

test-upgrade-release: isolate
	@$(TOOLS) $(NODE) $(WORKLOADS) containerd-2.4 $(RELEASES:%=release@%)
	set -e; for release in $(RELEASES); do \
		CRI_SHIM_RELEASE=$$release $(ON_NODE) -tags e2e,upgrade -run '$(call listed,upgrade-release)' ./test/e2e; done

test-upgrade-containerd: isolate
	@$(TOOLS) $(NODE) $(WORKLOADS) containerd-2.0 containerd-2.4
	CRI_SHIM_CONTAINERD=2.0 $(ON_NODE) -tags e2e,upgrade -run '$(call listed,upgrade-containerd)' ./test/e2e

test-upgrade-chart: isolate native-image
	@$(TOOLS) $(NODES_WITH_SYSTEMD) docker-registry $(RELEASED_CHARTS)
	set -e; for release in $(CHART_RELEASES); do \
		CRI_SHIM_RELEASE=$$release $(ON_NODE) -tags helm,upgrade -run '$(call listed,upgrade-chart)' ./test/helm; done

# It has a target of its own because it needs npm and micromamba.
test-opentelemetry: isolate
	@$(TOOLS) $(NODE) containerd-2.4 image-python image-node opentelemetry-python opentelemetry-node
	$(ON_NODE) -tags e2e,opentelemetry -run '$(call listed,opentelemetry)' ./test/e2e

soak: isolate
	@$(TOOLS) $(NODE) containerd-2.4
	$(ON_NODE) -tags e2e,soak -run '$(call listed,soak)' -v ./test/e2e >bin/soak.log; status=$$?; grep -v 'TestSoak/' bin/soak.log; exit $$status

bench: bench-node bench-ready bench-new-node bench-keys bench-agent bench-guest

bench-node: isolate
	@$(TOOLS) $(E2E) containerd-2.4 bench-packages docker-registry image-python-libraries
	CRI_SHIM_CHART='$(CURDIR)/bin/performance.svg' $(ON_NODE) -tags e2e,bench -run '^$$' -bench '$(RUN)' -benchtime 1x ./test/e2e

bench-agent: isolate native-image example-uvicorn
	@$(TOOLS) $(NODES_WITH_SYSTEMD)
	$(ON_NODE) -tags helm -run '^$$' -bench AgentMemory -benchtime 1x ./test/helm

bench-size: isolate
	@$(TOOLS) $(NODES_WITH_SYSTEMD)
	$(ON_NODE) -tags size -run '^$$' -bench Size -benchtime 1x ./test/size

bench-new-node: isolate native-image
	@$(TOOLS) $(NODES_WITH_SYSTEMD)
	$(ON_NODE) -tags helm -run '^$$' -bench NewNode -benchtime 1x ./test/helm

bench-keys: isolate native-image
	@$(TOOLS) $(NODES_WITH_SYSTEMD) docker-registry
	$(ON_NODE) -tags helm -run '^$$' -bench Keys -benchtime 1x ./test/helm

bench-ready: isolate native-image example-uvicorn
	@$(TOOLS) $(NODES_WITH_SYSTEMD) docker-registry image-tomcat
	CRI_SHIM_CHART='$(CURDIR)/bin/ready.svg' $(ON_NODE) -tags helm -run '^$$' -bench 'Ready/($(RUN))' -benchtime 1x ./test/helm

bench-guest: guest-tests
	$(call in_guest,$(GUEST),e2e.test) test/vm/boot.sh '$(GUEST_E2E) "$(call listed,guest-pre-copy)"'

test-install: isolate package
	@$(TOOLS) $(NODE) containerd-2.4
	@$(BUILD) -o bin/ ./test/cmd/round-trip
	test/install.sh

test-cluster: isolate
	@$(TOOLS) $(CLUSTER) image-tomcat docker-registry
	$(ON_NODE) -tags cluster -run '$(RUN)' -bench '$(RUN)' -skip '$(call listed,examples)' -benchtime 1x -v ./test/cluster

test-cluster-short: isolate example-go example-node example-uvicorn
	@$(TOOLS) $(CLUSTER)
	$(ON_NODE) -tags cluster -run '$(call listed,cluster-short)' ./test/cluster

test-helm: isolate native-image example-uvicorn
	@$(TOOLS) $(NODES_WITH_SYSTEMD) containerd-2.0 containerd-2.3 docker-registry image-mesh
	$(ON_NODE) -tags helm -parallel 6 -run '$(RUN)' ./test/helm

# It builds the image again, so nothing that reads dist/image may run beside it.
test-manual: isolate native-image
	@$(TOOLS) $(NODES_WITH_SYSTEMD) docker-registry
	$(ON_NODE) -tags helm,manual -run '$(call listed,manual)' ./test/helm

test-size: isolate
	@$(TOOLS) $(NODES_WITH_SYSTEMD)
	$(ON_NODE) -tags size -run '$(RUN)' ./test/size

test-migration: isolate native-image
	@$(TOOLS) $(NODES_WITH_SYSTEMD) docker-registry image-postgres image-not-root
	$(ON_NODE) -timeout 2h -tags helm,migration -run '$(call within,migration)' -v ./test/helm

test-migration-short: isolate native-image
	@$(TOOLS) $(NODES_WITH_SYSTEMD) docker-registry
	$(ON_NODE) -tags helm,migration -run '$(call listed,migration-short)' ./test/helm

test-services: isolate $(EXAMPLES:%=example-%)
	@$(TOOLS) $(CLUSTER)
	$(ON_NODE) -tags cluster -run '$(call within,examples)' -bench '$(call within,examples)' -benchtime 1x -v ./test/cluster

# The runtimes of the examples whose random numbers test-e2e does not check, as their tools are large.
test-services-random: isolate
	@$(TOOLS) $(NODE) containerd-2.4 dotnet image-dotnet image-mariadb image-unhooked image-hyperfine
	@$(TOOLS) image-python-libraries image-python-older image-python-newer image-node-libraries image-puma image-postgres image-consumer
	@test/tools/build-dotnet.sh examples/aspnet bin/examples/dotnet-greeter
	@test/tools/build-dotnet.sh test/e2e/testdata/dotnet bin/examples/dotnet-draws
	$(ON_NODE) -tags e2e,services -run '$(call listed,services-random)' ./test/e2e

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

GUEST_BUILD := go test -vet off -ldflags -s -c
GUEST_FLAGS := -test.v -test.timeout 80m
GUEST_E2E := /payload/bin/e2e.test $(GUEST_FLAGS) -test.parallel 1 -test.run

test-vm: test-vm-numa test-vm-units test-vm-cluster test-vm-e2e

guest-tests: packages build
	$(GUEST_BUILD) -tags e2e,vm -o bin/e2e.test ./test/e2e

test-vm-short: guest-tests
	$(call in_guest,$(SMALL_GUEST),e2e.test) test/vm/boot.sh '$(GUEST_E2E) "$(call listed,guest-short)"'

test-vm-e2e: guest-tests
	$(call in_guest,$(GUEST),e2e.test) test/vm/boot.sh '$(GUEST_E2E) "$(call picked,guest guest-short)"'

test-vm-numa: guest-tests
	$(call in_guest,$(GUEST),e2e.test) test/vm/numa.sh

test-vm-units: ARCHES = amd64
test-vm-units: packages package
	$(GUEST_BUILD) -tags e2e,units -o bin/units.test ./test/e2e
	cp dist/cri-shim_*_amd64.deb bin/cri-shim.deb
	$(call in_guest,$(GUEST),units.test cri-shim.deb) test/vm/boot.sh "$$(cat test/vm/units.sh)"

test-vm-cluster: packages build example-go example-node
	$(GUEST_BUILD) -tags cluster,vm -o bin/cluster.test ./test/cluster
	$(call in_guest,$(GUEST) kubernetes image-tomcat image-node,cluster.test examples) \
		test/vm/boot.sh '/payload/bin/cluster.test $(GUEST_FLAGS) -test.run "$(if $(filter .,$(RUN)),$(call listed,guest-cluster),^TestGuest.*($(RUN)))"' -smp 2 -m 6G

# Each target fetches its own tools. These two fetch ahead, so that no build competes with a test.
tools-of-test: packages
	@$(TOOLS) $(E2E) containerd-2.4 containerd-2.3 containerd-2.0 runc-1.2 runc-1.6 $(RELEASES:%=release@%)

tools-of-clusters: packages
	@$(TOOLS) docker-registry image-uvicorn $(RELEASED_CHARTS) $(NODES_WITH_SYSTEMD) guest-packages guest

$(EXAMPLES:%=example-%): example-%: packages
	@$(TOOLS) $(EXAMPLE_TOOLS)
	@test/tools/stage-examples.sh bin/examples $*

native-image: packages
	@$(MAKE) image ARCHES=$$(go env GOARCH)

isolate: packages
	@echo 'building cri-shim and the test node (a minute or two the first time)'
	@$(MAKE) --silent build
	@$(BUILD) -o bin/ ./test/cmd/isolate

# Debian's packages come before all else: on a bare machine, even Go's downloads need their certificates.
packages:
	@[ "$$(id -u)" = 0 ] || { echo 'this starts containerd and CRIU: run it with sudo' >&2; exit 1; }
	@$(TOOLS) packages
