package debezium

import (
	"reflect"
	"slices"

	"outboxd/internal/config"
	"outboxd/internal/postgres"
)

// routedTable is a captured table whose rows reach a router.
type routedTable struct {
	capturedTable
	outbox config.FileOutbox
}

// joinPartitions puts a root in the place of its partitions, if that sends the
// same records.
func (t *translator) joinPartitions(tables []routedTable) (joined []routedTable) {
	var roots []postgres.Name
	families := map[postgres.Name][]routedTable{}
	for _, table := range tables {
		if families[table.root] == nil {
			roots = append(roots, table.root)
		}
		families[table.root] = append(families[table.root], table)
	}
	for _, root := range roots {
		joined = append(joined, t.joinFamily(root, families[root])...)
	}
	return joined
}

func (t *translator) joinFamily(root postgres.Name, family []routedTable) []routedTable {
	rootAt := slices.IndexFunc(family, func(table routedTable) bool { return table.Name == root })
	leaves := slices.DeleteFunc(slices.Clone(family), func(table routedTable) bool { return !table.isLeaf })
	differs := func(table routedTable) bool { return !reflect.DeepEqual(table.outbox, leaves[0].outbox) }
	switch {
	case len(leaves) == 0 && rootAt >= 0:
		return family[rootAt : rootAt+1]
	case len(leaves) == 0:
		return family
	case len(leaves) == leaves[0].leaves && !slices.ContainsFunc(leaves, differs):
		t.change("%s stands for its partitions, and for those that are added later.", root)
		leaves[0].Name = root
		return leaves[:1]
	case rootAt >= 0:
		t.refuse(setting{key: "table.include.list"}, "it takes %s but not all of its partitions alike, so the events depend on the publication's publish_via_partition_root; in a copy of the file, list only the table if that is on, or else only the partitions", root)
	default:
		t.change("Not all partitions of %s are routed alike, so each that is routed is an outbox of its own. Add later ones to outboxes.", root)
	}
	return leaves
}
