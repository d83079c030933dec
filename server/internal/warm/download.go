package warm

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/checkpoint/transfer"
)

// DownloadCommand is the argument with which the daemon starts its own binary, which must then call Download.
const DownloadCommand = "download-checkpoint"

// The lines that the downloader writes. A failure is any other.
const (
	offeredLine = "offered"
	doneLine    = "done"
)

// arrivingPollInterval is for a downloader that an earlier daemon has started.
const arrivingPollInterval = 100 * time.Millisecond

type downloadRequest struct {
	Remote   transfer.Remote `json:"remote"`
	StateDir string          `json:"stateDir"`
	Limits   store.Limits    `json:"limits"`
	Ref      store.Ref       `json:"ref"`
	ID       string          `json:"id"`
}

// Download is the downloader's main function. Clones depend on it while it runs, so it is a process that outlasts the daemon.
func Download(ctx context.Context, in io.Reader, out io.Writer) error {
	var req downloadRequest
	if err := json.NewDecoder(in).Decode(&req); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	deadline := time.AfterFunc(transferTimeout, cancel)
	offered := func() {
		deadline.Stop() // Clones now depend on it, and it fails by itself if it gets no further.
		fmt.Fprintln(out, offeredLine)
	}
	artifact, err := req.Remote.Find(ctx, req.Ref)
	if err == nil && artifact.ID != req.ID {
		err = fmt.Errorf("checkpoint %s has just been replaced in the registry", req.Ref)
	}
	if err == nil {
		_, err = artifact.Pull(ctx, store.New(req.StateDir, req.Limits), transfer.PullOptions{Eviction: store.EvictsAutomatic, Offered: offered})
	}
	if err != nil {
		fmt.Fprintln(out, strings.Join(strings.Fields(err.Error()), " "))
		return err
	}
	fmt.Fprintln(out, doneLine)
	return nil
}

// runDownloader leaves the process running if ctx ends.
func (s *sharing) runDownloader(ctx context.Context, ref store.Ref, id string, offered func()) error {
	if s.store.IsArriving(ref) {
		offered()
		sleepWhile(ctx, arrivingPollInterval, func() bool { return s.store.IsArriving(ref) })
		_, err := s.store.Get(ref)
		return err
	}
	request, err := json.Marshal(downloadRequest{Remote: s.remote, StateDir: s.stateDir, Limits: s.store.Limits(), Ref: ref, ID: id})
	if err != nil {
		return err
	}
	// This binary may have been replaced on the disk.
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{os.Args[0], DownloadCommand}, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	cmd.Stdin = strings.NewReader(string(request))
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	result := make(chan error, 1)
	go func() {
		err := followDownloader(out, offered)
		_ = cmd.Wait() // Its last line has said more.
		result <- err
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func followDownloader(out io.Reader, offered func()) error {
	for lines := bufio.NewScanner(out); lines.Scan(); {
		switch lines.Text() {
		case offeredLine:
			offered()
		case doneLine:
			return nil
		default:
			return errors.New(lines.Text())
		}
	}
	return errors.New("its downloader has died")
}
