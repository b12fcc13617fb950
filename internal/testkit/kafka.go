package testkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Partitions is how many an automatically created topic has.
const Partitions = 3

// Embedded is the KafkaOptions.Version of kfake.
const Embedded = "kfake"

// KafkaOptions describe a private cluster.
type KafkaOptions struct {
	Version    string            // Embedded or an Apache version; default: OUTBOXD_TEST_KAFKA, then Embedded
	Brokers    int               // default 1; three Apache brokers replicate three times, with min.insync.replicas 2
	Properties map[string]string // broker settings, over the kit's own

	Fake []kfake.Opt // for kfake alone

	Listeners map[string]string // for Apache alone: security protocol by name, beside the kit's PLAINTEXT
	JVM       []string          // for Apache alone: replaces the flags for a quick start
}

// Kafka is a cluster that creates topics on demand.
type Kafka struct {
	Brokers []string
	Version string
	Admin   *kadm.Client
	Fake    *kfake.Cluster // nil for Apache Kafka
	Nodes   []*Broker      // nil for kfake and for the shared cluster

	t           TB
	uncommitted bool
	confined    []string // the brokers' addresses for relays, if those have ACLs
}

func chosenKafka() string { return cmp.Or(os.Getenv("OUTBOXD_TEST_KAFKA"), Embedded) }

// StartKafka starts a private cluster.
func StartKafka(t TB, options KafkaOptions) *Kafka {
	t.Helper()
	options.Version = cmp.Or(options.Version, chosenKafka())
	options.Brokers = max(options.Brokers, 1)
	start := startApache
	if options.Version == Embedded {
		start = startFake
	}
	k := start(t, options)
	client := k.Client()
	k.Admin = kadm.NewClient(client)
	Retry(t, "every broker to join", func(ctx context.Context) error {
		metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client) // kadm would repeat its first list of brokers
		if err == nil && len(metadata.Brokers) < options.Brokers {
			return fmt.Errorf("%d of %d have", len(metadata.Brokers), options.Brokers)
		}
		return err
	})
	return k
}

func startFake(t TB, options KafkaOptions) *Kafka {
	t.Helper()
	settings := []kfake.Opt{kfake.NumBrokers(options.Brokers), kfake.DefaultNumPartitions(Partitions), kfake.BrokerConfigs(options.Properties)}
	if options.Properties["auto.create.topics.enable"] != "false" {
		settings = append(settings, kfake.AllowAutoTopicCreation())
	}
	cluster, err := kfake.NewCluster(append(settings, options.Fake...)...)
	Must(t, err)
	t.Cleanup(cluster.Close)
	return &Kafka{t: t, Version: Embedded, Fake: cluster, Brokers: cluster.ListenAddrs()}
}

var sharedApache shared[struct{}, *Kafka]

// SharedKafka is the cheapest cluster of the chosen kind: a kfake of the
// test's own, or the one Apache broker that all tests of a process use.
func SharedKafka(t TB) *Kafka {
	t.Helper()
	if chosenKafka() == Embedded {
		return StartKafka(t, KafkaOptions{})
	}
	view := *sharedApache.get(t, struct{}{}, startShared)
	view.t, view.Nodes = t, nil
	return &view
}

// Client opens a franz-go client, which is closed at cleanup.
func (k *Kafka) Client(options ...kgo.Opt) *kgo.Client {
	k.t.Helper()
	client, err := k.newClient(options...)
	Must(k.t, err)
	k.t.Cleanup(client.Close)
	return client
}

func (k *Kafka) newClient(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(k.Brokers...), kgo.MetadataMinAge(10 * time.Millisecond), kgo.FetchMaxWait(100 * time.Millisecond),
		// A busy broker takes longer to create a topic than franz-go's few retries last.
		kgo.UnknownTopicRetries(-1), kgo.RecordDeliveryTimeout(time.Minute),
	}, options...)...)
}

// CreateTopic creates a topic and waits until its partitions have leaders.
func (k *Kafka) CreateTopic(topic string, partitions int32, config map[string]string) {
	k.t.Helper()
	values := map[string]*string{}
	for name, value := range config {
		values[name] = &value
	}
	_, err := k.Admin.CreateTopic(k.t.Context(), partitions, -1, values, topic)
	Must(k.t, err)
	Retry(k.t, "leaders of "+topic, func(ctx context.Context) error {
		ends, err := k.Admin.ListEndOffsets(ctx, topic)
		return errors.Join(err, ends.Error())
	})
}

// DeleteTopic deletes a topic and waits until it is gone.
func (k *Kafka) DeleteTopic(topic string) {
	k.t.Helper()
	_, err := k.Admin.DeleteTopic(k.t.Context(), topic)
	Must(k.t, err)
	Eventually(k.t, topic+" to go", func() bool {
		topics, err := k.Admin.ListTopics(k.t.Context(), topic)
		return err == nil && errors.Is(topics[topic].Err, kerr.UnknownTopicOrPartition)
	})
}

// SetTopicConfig changes one setting of a topic.
func (k *Kafka) SetTopicConfig(topic, name, value string) {
	k.t.Helper()
	responses, err := k.Admin.AlterTopicConfigs(k.t.Context(), []kadm.AlterConfig{{Name: name, Value: &value}}, topic)
	Must(k.t, err)
	for _, response := range responses {
		Must(k.t, response.Err)
	}
}
