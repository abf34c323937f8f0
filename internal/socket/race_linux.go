//go:build race

package socket

import (
	"syscall"
)

// Package syscall tells the race detector that every write comes before every later read. Raw
// calls do not, so users' tests would get false reports. The address that stands for this order
// is private to package syscall, so it is reached through calls that move no bytes.

func beforeSend() { _, _ = syscall.Write(-1, nil) } // It tells the detector before it fails.

func afterRecv(fd FD) { _, _ = syscall.Read(int(fd), nil) } // It tells it only if it succeeds, as this does.
