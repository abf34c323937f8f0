//go:build !race

package state

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// flagsSeen is every flag that was set at any point of a walk.
type flagsSeen point

func (f *flagsSeen) add(p *point) {
	f.signals |= p.signals
	f.Transport.Add(p.Transport.bits)
	f.Receiver.Add(p.Receiver.bits)
	f.Life.Add(p.Life.bits)
	f.Input.flags.Add(p.Input.flags.bits)
	f.Input.pauses.Add(p.Input.pauses.bits)
	f.Output.flags.Add(p.Output.flags.bits)
	f.Tasks.Add(p.Tasks.bits)
	f.Timeouts.Add(p.Timeouts.bits)
	f.Drain.Add(p.Drain.bits)
}

// requireAll reads the flags from the source, so that a new one fails the test until the walk has it.
func (f *flagsSeen) requireAll(t *testing.T) {
	t.Helper()
	seen := map[string]uint{
		"Signals": uint(f.signals), "TransportFlag": uint(f.Transport.bits), "ReceiverFlag": uint(f.Receiver.bits),
		"LifeFlag": uint(f.Life.bits), "InputFlag": uint(f.Input.flags.bits), "Pause": uint(f.Input.pauses.bits),
		"OutputFlag": uint(f.Output.flags.bits), "TaskFlag": uint(f.Tasks.bits), "TimeoutFlag": uint(f.Timeouts.bits),
		"DrainFlag": uint(f.Drain.bits),
	}
	declared := declaredFlags(t)
	require.Len(t, declared, len(seen), "the kinds of flag")
	for kind, names := range declared {
		for bit, name := range names {
			assert.NotZero(t, seen[kind]&(1<<bit), "the walk never sets %s: add it to axes or sidelines in walk_test.go", name)
		}
	}
}

// declaredFlags returns, for each type, the constants that count up from 1 << iota.
func declaredFlags(t *testing.T) map[string][]string {
	t.Helper()
	paths, err := filepath.Glob("*.go")
	require.NoError(t, err)
	flags := map[string][]string{}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		require.NoError(t, err)
		kind := ""
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.ValueSpec)
			if !ok {
				continue
			}
			if spec.Type != nil || spec.Values != nil {
				kind = kindOfFlag(spec)
			}
			if kind != "" {
				flags[kind] = append(flags[kind], spec.Names[0].Name)
			}
		}
	}
	return flags
}

func kindOfFlag(spec *ast.ValueSpec) string {
	kind, typed := spec.Type.(*ast.Ident)
	if !typed || spec.Values == nil {
		return ""
	}
	if shift, ok := spec.Values[0].(*ast.BinaryExpr); ok && shift.Op == token.SHL {
		return kind.Name
	}
	return ""
}
