//go:build !linux

package main

// These need Linux.
func relaxTimers()      {}
func unmapStartupCode() {}
