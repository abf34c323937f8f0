// Package docs tests the manual: its code is real, its links lead somewhere, and the
// tests and files that it names exist.
package docs

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// files returns the text of each file in the repository that has this extension.
func files(t *testing.T, ext string) map[string]string {
	t.Helper()
	found := map[string]string{}
	require.NoError(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ext {
			return err
		}
		text, err := os.ReadFile(path)
		found[path] = string(text)
		return err
	}))
	require.NotEmpty(t, found)
	return found
}

// eachMatch calls check with the first group of each match of pattern in the Markdown pages.
func eachMatch(t *testing.T, pattern string, check func(page, match string)) {
	t.Helper()
	matches := 0
	for page, text := range files(t, ".md") {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			matches++
			check(page, match[1])
		}
	}
	require.NotZero(t, matches)
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

// inSource returns a function that reports whether some Go file has this text, white space aside.
func inSource(t *testing.T) func(string) bool {
	var sources []string
	for _, text := range files(t, ".go") {
		sources = append(sources, squeeze(text))
	}
	return func(code string) bool {
		return slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, squeeze(code)) })
	}
}

func TestGoBlocksAreExcerptsOfCompiledFiles(t *testing.T) {
	compiled := inSource(t)
	eachMatch(t, "(?s)```go\n(.*?)```", func(page, block string) {
		assert.True(t, compiled(block), "%s has code that no Go file has:\n%s", page, block)
	})
}

func TestNamedTestsExist(t *testing.T) {
	declared := inSource(t)
	eachMatch(t, "`((?:Test|Fuzz)\\w+)`", func(page, name string) {
		assert.True(t, declared("func "+name+"("), "%s names %s", page, name)
	})
}

// anchors returns the names by which links reach a page's headings.
func anchors(text string) []string {
	var names []string
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(text, -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(heading[1], "")
		names = append(names, strings.ToLower(strings.ReplaceAll(words, " ", "-")))
	}
	return names
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := files(t, ".md")
	eachMatch(t, `\]\(([^):\s]+)\)`, func(page, link string) {
		file, anchor, _ := strings.Cut(link, "#")
		target := page
		if file != "" {
			target = filepath.Join(filepath.Dir(page), file)
		}
		_, err := os.Stat(target)
		assert.NoError(t, err, "a link in %s", page)
		if anchor != "" {
			assert.Contains(t, anchors(pages[target]), anchor, "%s links to %s", page, link)
		}
	})
}

func TestNamedFilesExist(t *testing.T) {
	paths := slices.Collect(maps.Keys(files(t, ".go")))
	eachMatch(t, "`([\\w/]+\\.go)`", func(page, name string) {
		named := func(path string) bool { return strings.HasSuffix(filepath.ToSlash(path), "/"+name) }
		assert.True(t, slices.ContainsFunc(paths, named), "%s names %s", page, name)
	})
}
