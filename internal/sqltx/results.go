package sqltx

import (
	"database/sql"
	"database/sql/driver"
	"io"
	"reflect"
)

// results are all that a query returned. They are read at once, so that a handler can run a statement while it goes through
// another's rows, as it can on a pool, and so that no rows are left open on the transaction's connection.
type results struct{ sets []resultSet }

type resultSet struct {
	columns []*sql.ColumnType
	rows    [][]any
}

func (r *results) read(rows *sql.Rows) error {
	for more := true; more; more = rows.NextResultSet() {
		columns, err := rows.ColumnTypes()
		set := resultSet{columns: columns}
		for err == nil && rows.Next() {
			values, targets := make([]any, len(columns)), make([]any, len(columns))
			for i := range values {
				targets[i] = &values[i]
			}
			err, set.rows = rows.Scan(targets...), append(set.rows, values)
		}
		if r.sets = append(r.sets, set); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (r *results) Columns() (names []string) {
	for _, column := range r.sets[0].columns {
		names = append(names, column.Name())
	}
	return names
}

func (r *results) Next(values []driver.Value) error {
	set := &r.sets[0]
	if len(set.rows) == 0 {
		return io.EOF
	}
	for i, value := range set.rows[0] {
		values[i] = value
	}
	set.rows = set.rows[1:]
	return nil
}

func (r *results) NextResultSet() error {
	if !r.HasNextResultSet() {
		return io.EOF
	}
	r.sets = r.sets[1:]
	return nil
}

func (*results) Close() error                   { return nil }
func (r *results) HasNextResultSet() bool       { return len(r.sets) > 1 }
func (r *results) column(i int) *sql.ColumnType { return r.sets[0].columns[i] }

func (r *results) ColumnTypeDatabaseTypeName(i int) string      { return r.column(i).DatabaseTypeName() }
func (r *results) ColumnTypeScanType(i int) reflect.Type        { return r.column(i).ScanType() }
func (r *results) ColumnTypeLength(i int) (int64, bool)         { return r.column(i).Length() }
func (r *results) ColumnTypeNullable(i int) (nullable, ok bool) { return r.column(i).Nullable() }

func (r *results) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	return r.column(i).DecimalSize()
}
