package selector_test

import (
	"fmt"
	"log"
	"time"

	"github.com/wharf/wharf/selector"
)

func ExampleSelectSet_Schedule() {
	manager, err := selector.New(selector.Config{Sets: 1})
	if err != nil {
		log.Fatal(err)
	}
	defer manager.Close()

	set, fired := manager.Sets()[0], make(chan string, 1)
	timer := &selector.Timer{Change: selector.ChangeFunc(func() { fired <- "eight bells" })}
	set.Schedule(timer, set.Now()+time.Millisecond)
	fmt.Println(<-fired)
	// Output: eight bells
}
