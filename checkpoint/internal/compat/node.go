package compat

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	goruntime "runtime"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

// x86Instructions picks, from the flags in /proc/cpuinfo, the instruction sets
// that a program detects once and then relies on. The rest concern the kernel.
var x86Instructions = regexp.MustCompile(`^(sse.*|ssse3|pni|avx.*|amx_.*|apx|bmi\d|fma4?|f16c|v?aes|v?pclmulqdq|sha_ni|sha512|gfni|adx|abm|popcnt|movbe|cx16|` +
	`rdrand|rdseed|rdtscp|rdpid|fsgsbase|xsave|xsavec|xsaveopt|clflushopt|clwb|rtm|waitpkg|movdir.*|serialize)$`)

// parseCPUFeatures stops at the first CPU, since the kernel is slow to describe them all.
func parseCPUFeatures(cpuinfo io.Reader) ([]string, error) {
	lines := bufio.NewScanner(cpuinfo)
	for lines.Scan() {
		key, value, _ := strings.Cut(lines.Text(), ":")
		switch strings.TrimSpace(key) {
		case "flags": // x86
			return slices.DeleteFunc(strings.Fields(value), func(flag string) bool { return !x86Instructions.MatchString(flag) }), nil
		case "Features": // arm64
			return strings.Fields(value), nil
		}
	}
	return nil, lines.Err()
}

// ThisNode describes the machine for a manifest.
func ThisNode(criu runtime.CRIU) (format.Node, error) {
	cpuinfo, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return format.Node{}, fmt.Errorf("read the CPU's features: %w", err)
	}
	defer cpuinfo.Close()
	features, err := parseCPUFeatures(cpuinfo)
	if err != nil {
		return format.Node{}, fmt.Errorf("read the CPU's features: %w", err)
	}
	return format.Node{
		Architecture: goruntime.GOARCH,
		CPUFeatures:  features,
		CRIUVersion:  criu.Version,
		PageBytes:    os.Getpagesize(),
		XSAVEBytes:   xsaveBytes(),
	}, nil
}

// Node refuses a checkpoint that this machine or its CRIU cannot run.
func Node(saved, here format.Node) error {
	if saved.Architecture != here.Architecture {
		return fault.New(codes.FailedPrecondition, "the checkpoint is for the %q architecture and this node is %s; restore it on a matching node",
			saved.Architecture, here.Architecture)
	}
	missing := slices.DeleteFunc(slices.Clone(saved.CPUFeatures), func(f string) bool { return slices.Contains(here.CPUFeatures, f) })
	if len(missing) > 0 {
		shown := missing[:min(len(missing), 20)]
		return fault.New(codes.FailedPrecondition, "this node's CPU lacks %.100q, which the saved processes may use; restore on a CPU that has them", shown)
	}
	if saved.PageBytes != 0 && saved.PageBytes != here.PageBytes {
		return fault.New(codes.FailedPrecondition, "the checkpoint has pages of %d bytes and this node of %d; restore it on a matching node", saved.PageBytes, here.PageBytes)
	}
	// libc sizes the room for the registers on its stack once. A CPU that saves more writes past that room.
	if saved.XSAVEBytes != 0 && saved.XSAVEBytes != here.XSAVEBytes {
		return fault.New(codes.FailedPrecondition, "the checkpoint is from a CPU with an XSAVE size of %d bytes, and this node's is %d; restore it on the same kind of CPU",
			saved.XSAVEBytes, here.XSAVEBytes)
	}
	// The last two digits are the patch release, which does not change the images.
	if saved.CRIUVersion/100 > here.CRIUVersion/100 {
		return fault.New(codes.FailedPrecondition, "the checkpoint was written by CRIU %s and this node has %s; upgrade CRIU",
			runtime.FormatCRIUVersion(saved.CRIUVersion), runtime.FormatCRIUVersion(here.CRIUVersion))
	}
	return nil
}

// TwinAndCRIU returns the twin of a runtime handler and the CRIU to use with it. It fails if this node could not restore a pod that has the handler.
func TwinAndCRIU(ctx context.Context, containerd *runtime.Client, handler, stateDir string) (string, runtime.CRIU, error) {
	criu, err := runtime.FindCRIU(ctx)
	if err != nil {
		return "", criu, err
	}
	handlers, err := containerd.Handlers(ctx)
	if err != nil {
		return "", criu, err
	}
	twin, err := handlers.Twin(handler, runtime.Variant{}, stateDir)
	return twin, criu, err
}
