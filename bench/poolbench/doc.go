// Package poolbench compares package pool with plain ants, a pool on a channel
// and the go statement. It holds only benchmarks:
//
//	go test -bench . -benchmem ./poolbench
package poolbench
