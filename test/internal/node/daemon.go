package node

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// Daemon is a process that tests stop, kill and start again.
type Daemon struct {
	Name    string
	Command []string
	// Env is added to our own environment.
	Env   []string
	Ready func(context.Context) error

	cmd *exec.Cmd
}

// underSystemd says that the daemons are installed units, which tests stop with systemctl.
func underSystemd() bool { return os.Getenv("CRI_SHIM_UNITS") != "" }

func (d *Daemon) logPath() string { return "/var/log/" + d.Name + ".log" }

// Launch starts the process and does not wait for it to be ready.
func (d *Daemon) Launch() error {
	if underSystemd() {
		return exec.Command("systemctl", "start", d.Name).Run()
	}
	log, err := os.OpenFile(d.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	d.cmd = exec.Command(d.Command[0], d.Command[1:]...)
	d.cmd.Stdout = log
	d.cmd.Stderr = log
	d.cmd.Env = append(os.Environ(), d.Env...)
	return d.cmd.Start()
}

// Start starts the process and waits until it answers.
func (d *Daemon) Start(ctx context.Context) error {
	if err := d.Launch(); err != nil {
		return err
	}
	if err := Await(ctx, d.Ready); err != nil {
		return fmt.Errorf("%s did not come up: %w\n%s", d.Name, err, d.Tail(20))
	}
	return nil
}

// Stop signals the process and returns how it ended.
func (d *Daemon) Stop(signal syscall.Signal) error {
	if err := d.cmd.Process.Signal(signal); err != nil {
		return err
	}
	return d.cmd.Wait()
}

// Restart ends the process with a signal and starts it again.
func (d *Daemon) Restart(ctx context.Context, signal syscall.Signal) error {
	if err := d.Stop(signal); err != nil && signal != syscall.SIGKILL {
		return fmt.Errorf("stop %s: %w\n%s", d.Name, err, d.Tail(20))
	}
	return d.Start(ctx)
}

// Pid returns the process's ID.
func (d *Daemon) Pid() int { return d.cmd.Process.Pid }

// Log returns all that the daemon has logged.
func (d *Daemon) Log() string {
	if underSystemd() {
		journal, _ := exec.Command("journalctl", "--boot", "--unit", d.Name).Output()
		return string(journal)
	}
	data, _ := os.ReadFile(d.logPath())
	return string(data)
}

// Tail returns the last lines of the log.
func (d *Daemon) Tail(count int) string {
	lines := strings.SplitAfter(d.Log(), "\n")
	return strings.Join(lines[max(0, len(lines)-count-1):], "")
}
