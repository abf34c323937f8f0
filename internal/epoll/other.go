//go:build !linux

package epoll

// The compiler prints the text, and stops before the packages that need this one.
const _ int = "wharf requires Linux: only its packages pool and codec build for other systems"
