package signature

import (
	"io"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
)

type (
	plain       struct{}
	right       struct{}
	noResult    struct{}
	moreArgs    struct{}
	byPointer   struct{}
	function    func()
	embedsRight struct{ io.Closer }
	embedsWrong struct{ *noResult }
)

func (plain) Shut()                 {}
func (right) Close() error          { return nil }
func (noResult) Close()             {}
func (moreArgs) Close() error       { return nil }
func (moreArgs) Read([]byte, int)   {}
func (*byPointer) Close() error     { return nil }
func (function) Close(...int) error { return nil }

func checker() *Checker { return For(reflect.TypeFor[io.Closer](), reflect.TypeFor[io.Reader]()) }

func TestHandlerWithRightCallbacksOrNonePasses(t *testing.T) {
	for _, handler := range []any{plain{}, right{}, &right{}, &byPointer{}, (*byPointer)(nil), embedsRight{}} {
		assert.NoError(t, checker().Check(handler), "%T", handler)
	}
}

func TestCallbackThatCanNeverBeCalledIsNamedEveryTime(t *testing.T) {
	c := checker()
	for want, handler := range map[string]any{
		"Close of signature.noResult is a func(), and must be a func() error":                                noResult{},
		"Close of *signature.noResult is a func()":                                                           &noResult{},
		"Read of signature.moreArgs is a func([]uint8, int)":                                                 moreArgs{},
		"Close of signature.function is a func(...int) error":                                                function(nil),
		"Close of signature.embedsWrong is a func()":                                                         embedsWrong{},
		"Close of signature.byPointer has a pointer receiver, so the handler must be a *signature.byPointer": byPointer{},
	} {
		assert.ErrorContains(t, c.Check(handler), want)
		assert.ErrorContains(t, c.Check(handler), want)
	}
}

func TestKnownTypeCostsNoAllocation(t *testing.T) {
	c, handler := checker(), new(byPointer)
	assert.Zero(t, testing.AllocsPerRun(100, func() { _ = c.Check(handler) }))
}
