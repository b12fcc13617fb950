package e2e

import (
	"testing"

	"outboxd/internal/testkit"
)

const (
	renamePayload = "ALTER TABLE outbox RENAME payload TO body"
	mapBody       = "outboxes: [{table: outbox, columns: {payload: body}}]"
)

func TestRowsFromBeforeARenameHaltWithWaysOut(t *testing.T) {
	t.Parallel()
	for name, wayOut := range map[string]func(modeStack){
		"former names": func(s modeStack) {
			s.DB.Exec("ALTER TABLE outbox RENAME body TO payload")
			s.Configure("outboxes: [{table: outbox}]")
		},
		"recover": func(s modeStack) {
			s.WaitSlotIdle()
			s.DB.Exec("SELECT pg_drop_replication_slot($1)", s.Slot)
			s.Run("recover").Expect(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newModeStack(t, atLeastOnce, testkit.Options{})
			s.Stream().Stop()
			s.Insert("Order", "k", "1")
			s.DB.Exec(renamePayload)
			s.Configure(mapBody)
			relay := s.Start()
			relay.WaitState("halted", "before their table changed", `no column "body"`, "former names", "outboxd recover")
			relay.Stop()

			wayOut(s)
			s.Stream()
			expectPayloads(t, s.Stack, "1")
		})
	}
}

func TestParkedEventIsNotPublishedWithoutARenamedColumn(t *testing.T) {
	t.Parallel()
	s := newModeStack(t, atLeastOnce, testkit.Options{Config: quarantining})
	relay := s.Stream()
	parked := s.unroutable("k")
	s.expectQuarantine(parked + " parked")
	s.WaitConfirmed()
	relay.Stop()
	s.DB.Exec(renamePayload)
	s.Configure(mapBody)
	relay = s.Stream()

	s.correctRoute()
	s.Run("quarantine", "retry", "--all").Expect(0)
	relay.WaitLog("stored without the mapped column", "body")
	s.expectQuarantine(parked + " parked")

	s.DB.Exec(`UPDATE outboxd_quarantine SET columns = columns || jsonb_build_object('body', columns->'payload')`)
	s.Run("quarantine", "retry", "--all").Expect(0)
	expectPayloads(t, s.Stack, "{}")
}
