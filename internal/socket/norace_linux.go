//go:build !race

package socket

// A race build tells the detector of each send and receive here.

func beforeSend()  {}
func afterRecv(FD) {}
