package testkit

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// Process is a child whose output is captured, and shown if the test fails.
type Process struct {
	t      TB
	name   string
	cmd    *exec.Cmd
	dir    string
	exited chan struct{}
}

// StartProcess starts cmd, which is killed at cleanup or when its parent dies.
func StartProcess(t TB, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, name: name, cmd: cmd, dir: TempDir(t), exited: make(chan struct{})}
	stdout, err := os.Create(filepath.Join(p.dir, "stdout"))
	Must(t, err)
	defer stdout.Close()
	stderr, err := os.Create(filepath.Join(p.dir, "stderr"))
	Must(t, err)
	defer stderr.Close()
	cmd.Stdout, cmd.Stderr = stdout, stderr
	dieWithParent(cmd)
	Must(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // Wait reports the status
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if log := p.Log(); t.Failed() && log != "" {
			t.Logf("output of %s (pid %d):\n%s", name, p.Pid(), tail(log))
		}
	})
	return p
}

func attributes(cmd *exec.Cmd) *syscall.SysProcAttr {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	return cmd.SysProcAttr
}

func tail(log string) string {
	const shown = 40
	lines := strings.SplitAfter(log, "\n")
	return strings.Join(lines[max(0, len(lines)-shown):], "")
}

// Pid is the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Stdout is what the process has written to its standard output so far.
func (p *Process) Stdout() string { return p.read("stdout") }

// Stderr is what the process has written to its standard error so far.
func (p *Process) Stderr() string { return p.read("stderr") }

// Log is Stdout followed by Stderr.
func (p *Process) Log() string { return p.Stdout() + p.Stderr() }

func (p *Process) read(stream string) string {
	content, err := os.ReadFile(filepath.Join(p.dir, stream))
	Must(p.t, err)
	return string(content)
}

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Await is Retry that gives up at once if the process exits.
func (p *Process) Await(what string, try func(ctx context.Context) error) {
	p.t.Helper()
	Retry(p.t, what, func(ctx context.Context) error {
		p.t.Helper()
		running := p.Running()
		err := try(ctx)
		if err != nil && !running {
			p.t.Fatalf("waiting for %s: %s ended with %v:\n%s", what, p.name, p.cmd.ProcessState, tail(p.Log()))
		}
		return err
	})
}

// WaitLog waits for a line of output that holds every part, and returns it.
func (p *Process) WaitLog(parts ...string) (found string) {
	p.t.Helper()
	p.Await("output of "+p.name, func(context.Context) error {
	lines:
		for found = range strings.Lines(p.Log()) {
			for _, part := range parts {
				if !strings.Contains(found, part) {
					continue lines
				}
			}
			return nil
		}
		return fmt.Errorf("no line holds %q", parts)
	})
	return found
}

// Wait waits for the exit and returns its status, or -1 if a signal caused it.
func (p *Process) Wait() int {
	p.t.Helper()
	return p.WaitFor(Patience)
}

// WaitFor is Wait with a limit of the caller's.
func (p *Process) WaitFor(limit time.Duration) int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(limit):
		p.t.Fatalf("%s is still running after %v", p.name, limit)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Signal sends a signal, unless the process has exited.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Stop sends SIGTERM and returns the exit status.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill sends SIGKILL and waits for the exit.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Freeze suspends the process and its children. Their sockets stay open.
func (p *Process) Freeze() { p.signalFamily(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (p *Process) Thaw() { p.signalFamily(syscall.SIGCONT) }

// signalFamily looks children up, since PostgreSQL's leave the process group.
func (p *Process) signalFamily(signal syscall.Signal) {
	if !p.Running() {
		return
	}
	p.Signal(signal)
	all, _ := procfs.AllProcs()
	for _, other := range all {
		if stat, err := other.Stat(); err == nil && stat.PPID == p.Pid() {
			_ = syscall.Kill(other.PID, signal)
		}
	}
}

// Usage is what a running process has used so far.
type Usage struct {
	CPU          time.Duration
	RSS, PeakRSS uint64 // bytes
}

// Usage reads the running process's usage from /proc.
func (p *Process) Usage() Usage {
	p.t.Helper()
	return UsageOf(p.t, p.Pid())
}

// UsageOf reads any process's usage from /proc.
func UsageOf(t TB, pid int) Usage {
	t.Helper()
	proc, err := procfs.NewProc(pid)
	Must(t, err)
	stat, err := proc.Stat()
	Must(t, err)
	status, err := proc.NewStatus()
	Must(t, err)
	return Usage{CPU: time.Duration(stat.CPUTime() * float64(time.Second)), RSS: status.VmRSS, PeakRSS: status.VmHWM}
}
