package registrysync

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/checkpoint/transfer"
	"github.com/cri-shim/cri-shim/internal/background"
)

// DownloadCommand is the argument with which the daemon starts its own binary, which must then call Download.
const DownloadCommand = "download-checkpoint"

// arrivingPollInterval is for a downloader that an earlier daemon has started.
const arrivingPollInterval = 100 * time.Millisecond

// downloadRequest is the downloader's input.
type downloadRequest struct {
	Remote   transfer.Remote `json:"remote"`
	StateDir string          `json:"stateDir"`
	Limits   store.Limits    `json:"limits"`
	Ref      store.Ref       `json:"ref"`
	ID       string          `json:"id"`
}

// downloadStatus is one line of the downloader's output. The first without IsOffered is its result.
type downloadStatus struct {
	IsOffered bool   `json:"isOffered,omitempty"`
	Error     string `json:"error,omitempty"`
}

// Download is the downloader's main function. Clones depend on it while it runs, so it is a process that outlasts the daemon.
func Download(ctx context.Context, in io.Reader, out io.Writer) error {
	var req downloadRequest
	if err := json.NewDecoder(in).Decode(&req); err != nil {
		return err
	}
	report := func(status downloadStatus) { _ = json.NewEncoder(out).Encode(status) } // The daemon may have gone.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	deadline := time.AfterFunc(transferTimeout, cancel)
	err := req.pull(ctx, func() {
		deadline.Stop() // Clones now depend on it, and it fails by itself if it gets no further.
		report(downloadStatus{IsOffered: true})
	})
	if err != nil {
		report(downloadStatus{Error: err.Error()})
		return err
	}
	report(downloadStatus{})
	return nil
}

func (req downloadRequest) pull(ctx context.Context, offered func()) error {
	artifact, err := req.Remote.Find(ctx, req.Ref)
	if err != nil {
		return err
	}
	if artifact.ID != req.ID {
		return fmt.Errorf("checkpoint %s has just been replaced in the registry", req.Ref)
	}
	_, err = artifact.Pull(ctx, store.New(req.StateDir, req.Limits), transfer.PullOptions{Eviction: store.EvictsAutomatic, Offered: offered})
	return err
}

// runDownloader starts a downloader, or finds that of an earlier daemon, and waits for it. It leaves the process running if ctx ends.
func (s *Syncer) runDownloader(ctx context.Context, ref store.Ref, id string, offered func()) error {
	checkpoints := s.config.Store
	if checkpoints.IsArriving(ref) {
		offered()
		background.SleepWhile(ctx, arrivingPollInterval, func() bool { return checkpoints.IsArriving(ref) })
		_, err := checkpoints.Get(ref)
		return err
	}
	request, err := json.Marshal(downloadRequest{Remote: s.config.Remote, StateDir: s.config.StateDir, Limits: checkpoints.Limits(), Ref: ref, ID: id})
	if err != nil {
		return err
	}
	// This binary may have been replaced on the disk.
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{os.Args[0], DownloadCommand}, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	cmd.Stdin = bytes.NewReader(request)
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
	for lines := json.NewDecoder(out); ; offered() {
		var status downloadStatus
		switch err := lines.Decode(&status); {
		case err != nil:
			return errors.New("its downloader has died")
		case status.Error != "":
			return errors.New(status.Error)
		case !status.IsOffered:
			return nil
		}
	}
}
