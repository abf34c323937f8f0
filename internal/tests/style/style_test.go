// Package style checks the habits of this repository's code that no linter knows.
package style

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// tuckedStatements returns the places where an if or a switch begins with a statement that it does not test.
func tuckedStatements(t *testing.T, path string, source any) (places []string) {
	t.Helper()
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, path, source, 0)
	require.NoError(t, err)
	for node := range ast.Preorder(file) {
		if first, tests := header(node); first != nil && !isTested(first, tests) {
			places = append(places, positions.Position(first.Pos()).String())
		}
	}
	return places
}

func header(node ast.Node) (first ast.Stmt, tests []ast.Expr) {
	switch s := node.(type) {
	case *ast.IfStmt:
		return s.Init, []ast.Expr{s.Cond}
	case *ast.SwitchStmt:
		if s.Tag != nil {
			tests = append(tests, s.Tag)
		}
		for _, clause := range s.Body.List {
			tests = append(tests, clause.(*ast.CaseClause).List...)
		}
		return s.Init, tests
	}
	return nil, nil
}

func isTested(first ast.Stmt, tests []ast.Expr) bool {
	assignment, ok := first.(*ast.AssignStmt)
	if !ok {
		return false
	}
	for _, test := range tests {
		for node := range ast.Preorder(test) {
			used, ok := node.(ast.Expr)
			if ok && slices.ContainsFunc(assignment.Lhs, func(set ast.Expr) bool { return types.ExprString(set) == types.ExprString(used) }) {
				return true
			}
		}
	}
	return false
}

func TestOnlyAnUntestedStatementCountsAsTucked(t *testing.T) {
	const source = `package p
func f() {
	if err := g(); err != nil {}
	switch n := len(s); { case n > 0: }
	if g(); done {}
	switch a = 1; b {}
}`
	assert.Equal(t, []string{"p.go:5:5", "p.go:6:9"}, tuckedStatements(t, "p.go", source))
}

func TestHeadersHoldOnlyTheAssignmentThatTheyTest(t *testing.T) {
	files := 0
	require.NoError(t, filepath.WalkDir("../../..", func(path string, _ fs.DirEntry, err error) error {
		if err == nil && filepath.Ext(path) == ".go" {
			files++
			assert.Empty(t, tuckedStatements(t, path, nil), "write these on lines of their own")
		}
		return err
	}))
	require.NotZero(t, files)
}
