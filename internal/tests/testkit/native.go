//go:build !wine && !qemu

package testkit

func affordable(Case) bool { return true }
