package socket

// FINSize is what a FIN adds to Unacknowledged.
const FINSize = 1

// Unread returns how many bytes have arrived at a socket of package net's, and wait to be read.
func Unread(fd uintptr) int { return FD(fd).Available() }

// Unacknowledged returns how much output a TCP peer has not taken, or 0 if the system does not say.
func Unacknowledged(fd uintptr) int { return FD(fd).Untaken() }

// Unsent returns how much of that has not been sent even once, or 0 likewise.
func Unsent(fd uintptr) int { return FD(fd).Unsent() }
