//go:build versions

package e2e

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"

	"outboxd/internal/testkit"
)

func TestVersionsCheckFailoverReadiness(t *testing.T) {
	t.Parallel()
	s := testkit.NewStack(t, postgresOfVersion(18, ""))
	s.DB.Exec("CREATE PUBLICATION outboxd FOR TABLE outbox")
	standby := s.Postgres.StartStandby(testkit.StandbyOptions{})
	s.Postgres.Set("idle_replication_slot_timeout", "1d")
	expectFindings(t, s, "warning: synchronized_standby_slots is empty", "warning: after an outage of 1d")
	s.Postgres.Set("synchronized_standby_slots", standby.Name)
	expectFindings(t, s, "ok: the stream waits for "+standby.Name)
	s.DB.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", s.Slot)
	expectFindings(t, s, "warning: is not a failover slot", "failure: outboxd adopt")
	s.Run("adopt").Expect(0)
	standby.Stop()
	s.DB.WaitTrue("SELECT NOT active FROM pg_replication_slots WHERE slot_name = $1", standby.Name)
	expectFindings(t, s, "warning: the stream stands still")
}

func TestVersionsCheckTheSlotOnAStandby(t *testing.T) {
	t.Parallel()
	s := testkit.NewStack(t, postgresOfVersion(18, ""))
	s.Stream().Stop()
	standby := s.Postgres.StartStandby(testkit.StandbyOptions{})
	s.DB.UseServers(standby, s.Postgres)
	expectFindings(t, s, "warning: has no lasting copy of slot")

	// A standby makes a slot only once the primary has logged what is running.
	created := make(chan error, 1)
	go func() {
		conn, err := pgx.Connect(t.Context(), standby.URL(s.Name))
		if err == nil {
			_, err = conn.Exec(t.Context(), "SELECT pg_create_logical_replication_slot($1, 'pgoutput')", s.Slot)
			err = errors.Join(err, conn.Close(t.Context()))
		}
		created <- err
	}()
	testkit.Eventually(t, "the standby's slot", func() bool {
		s.DB.Exec("SELECT pg_log_standby_snapshot()")
		return len(created) > 0
	})
	testkit.Must(t, <-created)
	expectFindings(t, s, "warning: of its own")
}

func TestVersionsRefuseAVirtualColumn(t *testing.T) {
	t.Parallel()
	s := testkit.NewStack(t, postgresOfVersion(18, "outboxes: [{columns: {key: kept}}]"))
	s.DB.Exec(`ALTER TABLE outbox ADD kept text GENERATED ALWAYS AS (aggregateid) STORED, ADD computed text GENERATED ALWAYS AS (aggregateid) VIRTUAL;
		CREATE PUBLICATION outboxd FOR TABLE outbox WITH (publish = 'insert', publish_generated_columns = stored)`)
	expectFindings(t, s)
	s.Configure("outboxes: [{columns: {key: computed}}]")
	expectFindings(t, s, "failure: the stream does not carry it")
	s.Run("run").Expect(2, "computed", "generated")
}
