package reactor_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

// Taken before any test runs. TestMain's check passes over whatever was there by then.
var errAtImport = goleak.Find(
	goleak.IgnoreAnyFunction("github.com/panjf2000/ants/v2.(*poolCommon).purgeStaleWorkers"),
	goleak.IgnoreAnyFunction("github.com/panjf2000/ants/v2.(*poolCommon).ticktock"),
)

func TestImportingStartsOnlyTheDocumentedGoroutinesOfAnts(t *testing.T) {
	require.NoError(t, errAtImport)
}
