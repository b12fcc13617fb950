package e2e

import (
	"testing"

	"outboxd/internal/testkit"
)

func TestPollTellsAnotherRelayOfItsNameFromAStandby(t *testing.T) {
	t.Parallel()
	const second = "{table: second, columns: {published: published_at}}"
	s := polledStack(t, testkit.Options{Schema: polledTable + "; CREATE TABLE second (LIKE outbox INCLUDING ALL)"})
	owner := s.Stream()

	s.Configure("outboxes: [" + second + "]")
	stranger := s.Start()
	stranger.WaitState("halted", "another `name`")
	expectFindings(t, s, "failure: another `name`")
	stranger.Stop()

	s.Configure("outboxes: [{columns: {published: published_at}}, " + second + "]")
	successor := s.Start()
	successor.WaitState("standby", "public.second")
	owner.Stop()
	successor.WaitState("streaming")
}

func TestPollAfterStreamingWarnsOfTheSlotAndTheRows(t *testing.T) {
	t.Parallel()
	s := testkit.NewStack(t, testkit.Options{Schema: polledTable})
	owner := s.Stream()
	s.Insert("Order", "k", "1")
	s.Insert("Order", "k", "2")
	s.Configure(pollConfig)
	successor := s.Start()
	successor.WaitState("standby")
	owner.Stop()
	successor.WaitLog("WARN", "pg_drop_replication_slot")
	waitUnpublished(s, "")
	successor.Stop()

	s.Insert("Order", "k", "3")
	s.DB.WaitTrue("SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE usename = current_database())")
	expectFindings(t, s, "warning: pg_drop_replication_slot", "warning: will send the 1 rows")
}

func TestStandbyCountsNoQuarantinedEvents(t *testing.T) {
	t.Parallel()
	const gauge = "outboxd_quarantined_events"
	s := polledStack(t, testkit.Options{Config: "on_bad_event: quarantine"})
	s.Insert("no good", "k", "1")
	former := s.Stream()
	former.WaitMetric(gauge, func(n float64) bool { return n == 1 })
	waitUnpublished(s, "")
	former.Freeze()
	s.DB.Exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = current_database()")
	s.Stream().WaitMetric(gauge, func(n float64) bool { return n == 1 })
	former.Thaw()
	former.WaitState("standby")
	if n := former.Metrics()[gauge]; n != 0 {
		t.Fatalf("the standby counts %v", n)
	}
}
