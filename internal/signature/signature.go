// Package signature catches a handler method that has the name of an optional callback,
// and can never be called as one.
package signature

import (
	"fmt"
	"reflect"
	"sync"
)

// Checker checks handlers against some optional interfaces. It remembers its verdict on
// each type, since a server asks again for every connection.
type Checker struct {
	callbacks []reflect.Method
	verdicts  sync.Map // reflect.Type to error
}

// For returns a Checker for the methods of the given interface types.
func For(interfaces ...reflect.Type) *Checker {
	c := new(Checker)
	for _, optional := range interfaces {
		for method := range optional.Methods() {
			c.callbacks = append(c.callbacks, method)
		}
	}
	return c
}

// Check returns an error that names the first method of handler with a callback's name and
// another signature, or that only a pointer to handler has.
func (c *Checker) Check(handler any) error {
	t := reflect.TypeOf(handler)
	verdict, known := c.verdicts.Load(t)
	if !known {
		verdict = c.check(t)
		c.verdicts.Store(t, verdict)
	}
	err, _ := verdict.(error)
	return err
}

func (c *Checker) check(t reflect.Type) error {
	for _, want := range c.callbacks {
		if _, has := t.MethodByName(want.Name); has {
			if got := reflect.Zero(t).MethodByName(want.Name).Type(); got != want.Type {
				return fmt.Errorf("the method %s of %v is a %v, and must be a %v", want.Name, t, got, want.Type)
			}
		} else if _, has := reflect.PointerTo(t).MethodByName(want.Name); has {
			return fmt.Errorf("the method %s of %v has a pointer receiver, so the handler must be a *%v", want.Name, t, t)
		}
	}
	return nil
}
