export CRI_SHIM_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/cri-shim
export CRI_SHIM_BINARY := $(CURDIR)/bin/cri-shim
# sudo resets PATH, and Go's own installer puts it here.
export PATH := $(PATH):/usr/local/go/bin

VERSION ?= $(shell git -c safe.directory='$(CURDIR)' describe --tags --always --dirty 2>/dev/null)
# CONTAINERD lists the versions to test on; RUN picks tests, as for go test -run.
CONTAINERD ?= 2.4 2.2
RUN ?= .

# The guest's CPU is emulated, so it runs the tests whose outcome may differ there.
GUEST_TESTS := ^TestGuest|Ordinary|OwnCgroup|CheckpointedAgain|SharedPID|SysV|SleepIs|StaysStopped|HostNetworkPod|KillOfCRIU|Cancellation|Doctor

TOOLS := test/tools/install.sh
NODE := packages runc criu cni image-busybox image-redis
WORKLOADS := cri-tools image-nginx image-python
BUILD := CGO_ENABLED=0 go build -buildvcs=false

.PHONY: build lint demo test test-unit test-e2e test-vm isolate root

build:
	$(BUILD) -ldflags '-s -X main.stamped=$(VERSION)' -o bin/ ./cmd/cri-shim

lint:
	@$(TOOLS) golangci-lint
	go vet -tags e2e,vm ./...
	$(CRI_SHIM_TOOLS)/golangci-lint/golangci-lint run

demo: isolate build
	@$(TOOLS) $(NODE) containerd-2.4
	@$(BUILD) -o bin/ ./test/cmd/demo
	@bin/isolate bin/demo

test: test-unit test-e2e

test-unit: root
	@$(TOOLS) packages
	go test -race ./...

test-e2e: isolate build
	@$(TOOLS) $(NODE) $(WORKLOADS) $(addprefix containerd-,$(CONTAINERD))
	set -e; for version in $(CONTAINERD); do \
		CRI_SHIM_CONTAINERD=$$version CGO_ENABLED=0 go test -tags e2e -count 1 -timeout 25m -run '$(RUN)' $(TESTFLAGS) \
			-exec '$(CURDIR)/bin/isolate' ./test/e2e; \
	done

test-vm: root build
	@$(TOOLS) $(NODE) $(WORKLOADS) containerd-2.4 image-postgres guest-packages guest
	CGO_ENABLED=0 go test -tags e2e,vm -c -o bin/e2e.test ./test/e2e
	test/vm/boot.sh "/payload/bin/e2e.test -test.v -test.parallel 1 -test.timeout 80m -test.run '$(if $(filter .,$(RUN)),$(GUEST_TESTS),$(RUN))'"
	$(if $(filter .,$(RUN)),test/vm/numa.sh)

isolate: root
	@echo 'building cri-shim and the test node (a minute or two the first time)'
	@$(BUILD) -o bin/ ./test/cmd/isolate

root:
	@[ "$$(id -u)" = 0 ] || { echo 'this starts containerd and CRIU: run it with sudo' >&2; exit 1; }
