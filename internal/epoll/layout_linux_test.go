package epoll

import "unsafe"

// Each line compiles only if the two are equal. dataOffset comes from a file per layout,
// so "GOARCH=arm go vet" checks an architecture without running on it.
var (
	_ [dataOffset + 8]byte = [unsafe.Sizeof(Event{})]byte{}
	_ [dataOffset]byte     = [unsafe.Offsetof(Event{}.Fd)]byte{}
	_ [dataOffset + 4]byte = [unsafe.Offsetof(Event{}.Pad)]byte{}
)
