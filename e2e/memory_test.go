//go:build !race

// The race detector makes the checker too slow for a million records, so this is
// a part of `make test-kafka` and not of `make test`.

package e2e

import (
	"testing"

	"outboxd/internal/testkit"
)

func TestMillionRowTransactionWithin64MB(t *testing.T) {
	t.Parallel()
	s := testkit.NewStack(t, testkit.Options{
		Postgres: &testkit.PostgresOptions{},
		Schema:   testkit.FiveColumnTable + "; ALTER TABLE outbox DROP CONSTRAINT outbox_pkey", // quicker to fill
	})
	s.Binary = testkit.ReleaseBinary(t)
	relay := s.Stream()
	load := s.NewWorkload(testkit.WorkloadOptions{Keys: 1000, Padding: 100})
	load.Commit(1_000_000)
	expectNoDuplicates(t, load)
	peak := relay.Usage().PeakRSS
	t.Logf("peak RSS: %.1f MB", float64(peak)/1e6)
	if peak > 64e6 {
		t.Error("that is above 64 MB")
	}
}
