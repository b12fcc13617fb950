package main

import (
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// relaxTimers lets the kernel end sleeps a little late. Go's monitor thread naps
// for microseconds after every wake-up, which at a steady trickle of events costs
// a fifth of the relay's CPU. No event waits on a timer.
func relaxTimers() {
	const slack = 3 * time.Millisecond
	// A build with cgo cannot do this, and only spends that fifth.
	_, _, _ = syscall.AllThreadsSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(slack), 0)
}

// unmapStartupCode takes the program's code out of its resident set, to which only
// what runs again returns. The libraries' initialisation has mapped megabytes that
// no relay needs afterwards.
func unmapStartupCode() {
	self, err := procfs.Self()
	if err != nil {
		return
	}
	mappings, _ := self.ProcMaps()
	for _, m := range mappings {
		// Unlike read-only data, code is never relocated, so the file has all of it.
		if m.Inode != 0 && m.Perms.Execute && !m.Perms.Write {
			_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, m.StartAddr, m.EndAddr-m.StartAddr, syscall.MADV_DONTNEED)
		}
	}
}
