package pool_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/wharf/wharf/pool"
)

func Example() {
	p, err := pool.New(pool.Config{Max: 4})
	if err != nil {
		log.Fatal(err)
	}
	squares := make([]int, 6)
	for i := range squares {
		if err := p.Submit(func() { squares[i] = i * i }); err != nil {
			log.Fatal(err)
		}
	}
	if err := p.Shutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(squares)
	// Output: [0 1 4 9 16 25]
}

// A preset is an ordinary Config, to be adjusted before use.
func ExampleOverload() {
	cfg := pool.Fixed(2)
	cfg.QueueLimit, cfg.Overload = 1, pool.Reject
	p, err := pool.New(cfg)
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	release := make(chan struct{})
	defer close(release)
	for i := range 4 {
		if err := p.Submit(func() { <-release }); errors.Is(err, pool.ErrFull) {
			fmt.Println("refused job", i)
		}
	}
	// Output: refused job 3
}

func ExampleWithTimeout() {
	p, err := pool.New(pool.Config{})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	err = p.SubmitContext(ctx, pool.WithTimeout(time.Millisecond, func(ctx context.Context) {
		<-ctx.Done()
		fmt.Println(ctx.Err())
	}))
	if err := errors.Join(err, p.Shutdown(ctx)); err != nil {
		log.Fatal(err)
	}
	// Output: context deadline exceeded
}

func ExamplePool_AtFixedRate() {
	p, err := pool.New(pool.Single())
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	beats := make(chan string)
	timer, err := p.AtFixedRate(time.Millisecond, func(ctx context.Context) {
		select {
		case beats <- "beat":
		case <-ctx.Done():
		}
	})
	if err != nil {
		log.Fatal(err)
	}
	defer timer.Stop()
	fmt.Println(<-beats, <-beats, <-beats)
	// Output: beat beat beat
}

// A job that waits for another job of the same pool would deadlock a pool of one.
func ExamplePool_Blocking() {
	p, err := pool.New(pool.Fixed(1))
	if err != nil {
		log.Fatal(err)
	}
	part, whole := make(chan int), make(chan int)
	err = errors.Join(
		p.Submit(func() { p.Blocking(func() { whole <- 2 * <-part }) }),
		p.Submit(func() { part <- 21 }),
	)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(<-whole)
	p.Close()
	// Output: 42
}
