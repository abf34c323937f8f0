//go:build amd64 || 386

package epoll

// On x86, struct epoll_event has no padding.
const dataOffset = 4
