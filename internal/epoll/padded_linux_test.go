//go:build !amd64 && !386

package epoll

// Elsewhere, arm and arm64 among them, its data is aligned to 8 bytes.
const dataOffset = 8
