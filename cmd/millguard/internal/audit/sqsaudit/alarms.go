package sqsaudit

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch/types"

	"github.com/millguard/millguard/cmd/millguard/internal/audit"
)

const (
	depthMetric = "ApproximateNumberOfMessagesVisible"
	ageMetric   = "ApproximateAgeOfOldestMessage"
)

type alarms struct {
	byQueue map[string][]watch
	// acting holds the alarms that have an action, or are part of a composite alarm that has.
	acting map[string]bool
	// unknown is why a queue that seems to have no alarm may have one, and compositesUnknown why one that seems to
	// have no action may have one.
	unknown, compositesUnknown string
}

// watch is one alarm's use of one of a queue's metrics.
type watch struct {
	alarm  *types.MetricAlarm
	metric string
}

func readAlarms(ctx context.Context, client *cloudwatch.Client) *alarms {
	a := &alarms{byQueue: map[string][]watch{}, acting: map[string]bool{}}
	metrics, _, err := describeAlarms(ctx, client, types.AlarmTypeMetricAlarm)
	if err != nil {
		a.unknown = failure("cloudwatch:DescribeAlarms", err)
	}
	// Composite alarms need a wider permission, so they are asked for apart.
	_, composites, err := describeAlarms(ctx, client, types.AlarmTypeCompositeAlarm)
	if err != nil {
		a.compositesUnknown = failure("cloudwatch:DescribeAlarms for composite alarms", err)
	}
	a.readComposites(composites)
	for i := range metrics {
		a.readMetricAlarm(&metrics[i])
	}
	return a
}

func describeAlarms(ctx context.Context, client *cloudwatch.Client, kind types.AlarmType) (metrics []types.MetricAlarm, composites []types.CompositeAlarm, err error) {
	input := &cloudwatch.DescribeAlarmsInput{AlarmTypes: []types.AlarmType{kind}, MaxRecords: aws.Int32(100)}
	for pages := cloudwatch.NewDescribeAlarmsPaginator(client, input); pages.HasMorePages(); {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		page, err := pages.NextPage(call)
		cancel()
		if err != nil {
			return metrics, composites, err
		}
		metrics, composites = append(metrics, page.MetricAlarms...), append(composites, page.CompositeAlarms...)
	}
	return metrics, composites, nil
}

func (a *alarms) readComposites(composites []types.CompositeAlarm) {
	rules := map[string]string{}
	for _, c := range composites {
		rules[aws.ToString(c.AlarmName)] = aws.ToString(c.AlarmRule)
	}
	var act func(name string)
	act = func(name string) {
		if a.acting[name] {
			return
		}
		a.acting[name] = true
		for _, child := range raisers(rules[name]) {
			act(child)
		}
	}
	for _, c := range composites {
		if aws.ToBool(c.ActionsEnabled) && len(c.AlarmActions) > 0 {
			act(aws.ToString(c.AlarmName))
		}
	}
}

func (a *alarms) readMetricAlarm(alarm *types.MetricAlarm) {
	name := aws.ToString(alarm.AlarmName)
	if aws.ToBool(alarm.ActionsEnabled) && len(alarm.AlarmActions) > 0 {
		a.acting[name] = true
	}
	metrics := []types.Metric{{Namespace: alarm.Namespace, MetricName: alarm.MetricName, Dimensions: alarm.Dimensions}}
	for _, query := range alarm.Metrics {
		if query.MetricStat != nil && query.MetricStat.Metric != nil {
			metrics = append(metrics, *query.MetricStat.Metric)
		}
		if text := aws.ToString(query.Expression); a.unknown == "" && a.acting[name] && strings.Contains(text, "AWS/SQS") {
			a.unknown = name + " is a query over SQS metrics, and may cover it"
		}
	}
	for _, m := range metrics {
		// With any other dimension the metric does not exist.
		if aws.ToString(m.Namespace) == "AWS/SQS" && len(m.Dimensions) == 1 && aws.ToString(m.Dimensions[0].Name) == "QueueName" {
			queue := aws.ToString(m.Dimensions[0].Value)
			a.byQueue[queue] = append(a.byQueue[queue], watch{alarm, aws.ToString(m.MetricName)})
		}
	}
}

// of says whether an alarm acts on the letters that a queue holds, or on its first if it is empty.
func (a *alarms) of(queue string, depth *int64) audit.Alarm {
	unknown := a.unknown
	var faults []string
	for _, w := range a.byQueue[queue] {
		name := aws.ToString(w.alarm.AlarmName)
		fault := w.fault(float64(max(1, aws.ToInt64(depth))))
		switch {
		case fault != "":
		case a.acting[name] && len(w.alarm.Metrics) > 1:
			unknown = name + " is an expression over it, which is not evaluated"
		case a.acting[name]:
			return audit.Alarm{State: audit.AlarmSet, Detail: name}
		case a.compositesUnknown != "":
			unknown = a.compositesUnknown
		default:
			fault = "has no action that is enabled"
		}
		faults = append(faults, name+" "+fault)
	}
	if unknown != "" {
		return audit.Alarm{Detail: unknown}
	}
	slices.Sort(faults)
	return audit.Alarm{State: audit.AlarmNone, Detail: strings.Join(faults, "; ")}
}

// fault says why the alarm stays quiet while so many letters wait, or returns "".
func (w watch) fault(letters float64) string {
	if w.metric != depthMetric && w.metric != ageMetric {
		return "watches " + w.metric + ", which does not show waiting letters"
	}
	if len(w.alarm.Metrics) > 1 { // The threshold is an expression's.
		return ""
	}
	threshold := aws.ToFloat64(w.alarm.Threshold)
	orEqual := w.alarm.ComparisonOperator == types.ComparisonOperatorGreaterThanOrEqualToThreshold
	switch {
	case !orEqual && w.alarm.ComparisonOperator != types.ComparisonOperatorGreaterThanThreshold:
		return "fires on " + string(w.alarm.ComparisonOperator)
	case w.metric == depthMetric && (letters < threshold || letters == threshold && !orEqual):
		return fmt.Sprintf("has the threshold %g", threshold)
	}
	return ""
}
