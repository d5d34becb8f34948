package brokers_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch/schemas"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go/transport/http/protocol/awsjson"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millguard/millguard/e2e/internal/auditjson"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/e2e/internal/sqsfake"
)

const (
	queueARN = "arn:aws:sqs:us-east-1:123456789012:"
	roleARN  = "arn:aws:iam::123456789012:role/"
)

type attributes = map[string]string

func redrive(target string) string {
	return `{"deadLetterTargetArn":"` + queueARN + target + `","maxReceiveCount":5}`
}

// only denies an action to all but one role, which is how a queue's policy can bind IAM.
func only(role, action string) string {
	return `{"Effect":"Deny","Principal":"*","Action":"sqs:` + action + `","Resource":"*","Condition":{"ArnNotEquals":{"aws:PrincipalArn":"` + roleARN + role + `"}}}`
}

func TestSQS(t *testing.T) {
	t.Parallel()
	endpoint := servers.Moto(t)
	// Each region is an account's worth of queues.
	setUp := func(region string, letters int, alarmMetric string, names []string, queues map[string]attributes) {
		config := servers.AWSConfig(endpoint)
		config.Region = region
		client := sqs.NewFromConfig(config)
		for _, name := range names {
			for key, value := range queues[name] {
				queues[name][key] = strings.ReplaceAll(value, "us-east-1", region)
			}
			created, err := client.CreateQueue(t.Context(), &sqs.CreateQueueInput{QueueName: &name, Attributes: queues[name]})
			require.NoError(t, err)
			for ; letters > 0; letters-- {
				_, err = client.SendMessage(t.Context(), &sqs.SendMessageInput{QueueUrl: created.QueueUrl, MessageBody: aws.String(secret)})
				require.NoError(t, err)
			}
		}
		_, err := cloudwatch.NewFromConfig(config, func(o *cloudwatch.Options) { o.Protocol = awsjson.New10(schemas.GraniteServiceVersion20100801) }).
			PutMetricAlarm(t.Context(), &cloudwatch.PutMetricAlarmInput{
				AlarmName: aws.String("letters"), Namespace: aws.String("AWS/SQS"), MetricName: &alarmMetric,
				Dimensions: []types.Dimension{{Name: aws.String("QueueName"), Value: &names[0]}}, Statistic: types.StatisticMaximum,
				Period: aws.Int32(60), EvaluationPeriods: aws.Int32(1), Threshold: aws.Float64(0), ComparisonOperator: types.ComparisonOperatorGreaterThanThreshold,
				ActionsEnabled: aws.Bool(true), AlarmActions: []string{"arn:aws:sns:" + region + ":123456789012:on-call"},
			})
		require.NoError(t, err)
	}
	command := func(t *testing.T) command { return newCommand(t, "AWS_ENDPOINT_URL="+endpoint) }

	t.Run("set up badly", func(t *testing.T) {
		sid, _ := json.Marshal(hostile)
		setUp("us-east-1", 2, "NumberOfMessagesSent", []string{"failed", "orders", "refunds"}, map[string]attributes{
			"failed": {"SqsManagedSseEnabled": "true"},
			"orders": {"SqsManagedSseEnabled": "true", "RedrivePolicy": redrive("failed"),
				"Policy": `{"Statement":[{"Sid":` + string(sid) + `,"Effect":"Allow","Principal":"*","Action":"SQS:SendMessage","Resource":"` + queueARN + `orders"}]}`},
			"refunds": {"SqsManagedSseEnabled": "false", "MessageRetentionPeriod": "600",
				"Policy": `{"Statement":[{"Effect":"Allow","Principal":{"AWS":"` + roleARN + `app"},"Action":"sqs:*","Resource":"*"}]}`},
		})
		c := command(t)
		r := c.audit("sqs", "--expect", c.file("queues: [{name: refunds, publishers: ['*/support']}]"))
		assert.Equal(t, []string{
			"high letters-without-alarm:failed", "high shared-credential:refunds", "high unexpected-publisher:refunds", "high wildcard:orders",
			"medium dead-letter-retention:orders", "medium no-dead-letter-route:refunds", "medium short-retention:refunds", "low not-encrypted:refunds",
		}, r.findings())
		assert.Equal(t, new(int64(2)), r.queue("failed").Depth)
		assert.Contains(t, r.unchecked(), "wildcard:refunds", "IAM may grant more")
		c.keepsText("sqs")
	})

	t.Run("fed by SNS", func(t *testing.T) {
		from := func(principal string) string {
			return `{"Statement":[{"Effect":"Allow","Principal":` + principal + `,"Action":"sqs:SendMessage","Resource":"*",` +
				`"Condition":{"ArnEquals":{"aws:SourceArn":"arn:aws:sns:us-east-1:123456789012:orders"}}}]}`
		}
		sns := from(`{"Service":"sns.amazonaws.com"}`)
		setUp("us-west-2", 0, "NumberOfMessagesSent", []string{"by-name", "by-source", "own-key", "no-service"}, map[string]attributes{
			"by-name":    {"KmsMasterKeyId": "alias/aws/sqs", "Policy": sns},
			"by-source":  {"KmsMasterKeyId": "arn:aws:kms:us-east-1:123456789012:alias/aws/sqs", "Policy": from(`"*"`)},
			"own-key":    {"KmsMasterKeyId": "alias/queues", "Policy": sns},
			"no-service": {"KmsMasterKeyId": "alias/aws/sqs"},
		})
		found := slices.DeleteFunc(command(t).audit("sqs", "--region", "us-west-2").findings(), func(f string) bool { return !strings.Contains(f, "encrypt") })
		assert.Equal(t, []string{"high service-cannot-encrypt:by-name", "high service-cannot-encrypt:by-source"}, found)
	})

	t.Run("set up well", func(t *testing.T) {
		policy := `{"Statement":[` + only("checkout", "SendMessage") + `,` + only("worker", "ReceiveMessage") + `]}`
		setUp("eu-west-1", 1, "ApproximateNumberOfMessagesVisible", []string{"failed", "orders"}, map[string]attributes{
			"failed": {"KmsMasterKeyId": "alias/queues", "MessageRetentionPeriod": "1209600", "Policy": policy},
			"orders": {"SqsManagedSseEnabled": "true", "RedrivePolicy": redrive("failed"), "Policy": policy},
		})
		r := command(t).audit("sqs", "--region", "eu-west-1")
		assert.Empty(t, r.findings())
		assert.Empty(t, r.unchecked())
		assert.Contains(t, r.passed(), "letters-without-alarm:failed")
		assert.Equal(t, roleARN+"checkout > "+roleARN+"worker", r.access("orders"))
	})
}

// fakeCloudWatch gives one alarm a page, which moto cannot. With none, it denies the call.
func fakeCloudWatch(t *testing.T, alarms ...string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var call struct {
			NextToken  string
			AlarmTypes []string
		}
		assert.True(t, strings.HasSuffix(r.Header.Get("X-Amz-Target"), ".DescribeAlarms"))
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&call))
		w.Header().Set("Content-Type", "application/x-amz-json-1.0")
		if len(alarms) == 0 {
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprintf(w, `{"__type":"AccessDenied","message":%q}`, secret)
			return
		}
		page, _ := strconv.Atoi(call.NextToken)
		kind, alarm, next := call.AlarmTypes[0], alarms[page], ""
		if strings.Contains(alarm, "AlarmRule") != (kind == "CompositeAlarm") {
			alarm = ""
		}
		if page+1 < len(alarms) {
			next = fmt.Sprintf(`,"NextToken":"%d"`, page+1)
		}
		fmt.Fprintf(w, `{"%ss":[%s]%s}`, kind, alarm, next)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func onFakes(t *testing.T, fake *sqsfake.Server, alarms ...string) command {
	return newCommand(t, "AWS_ENDPOINT_URL="+fake.Listen(t), "AWS_ENDPOINT_URL_CLOUDWATCH="+fakeCloudWatch(t, alarms...))
}

func TestTwoThousandQueuesAreAllReported(t *testing.T) {
	t.Parallel()
	fake := sqsfake.New()
	var want []string
	for i := range 2000 {
		name := fmt.Sprintf("queue-%04d", i)
		fake.CreateQueue(name, attributes{"SqsManagedSseEnabled": "true", "MessageRetentionPeriod": "345600"})
		want = append(want, "medium no-dead-letter-route:"+name)
	}
	c := onFakes(t, fake)
	r := c.audit("sqs")
	assert.Equal(t, want, r.findings())
	assert.Len(t, r.Queues, 2000)
	assert.Equal(t, map[string]int{"ListQueues": 2, "GetQueueAttributes": 2000}, fake.Calls())
}

func TestOnlyAnAlarmThatWouldActCounts(t *testing.T) {
	t.Parallel()
	const acts = `,"ActionsEnabled":true,"AlarmActions":["page"]`
	metric := func(queue string) string {
		return `"Namespace":"AWS/SQS","MetricName":"ApproximateNumberOfMessagesVisible","Dimensions":[{"Name":"QueueName","Value":"` + queue + `-dlq"}]`
	}
	alarm := func(queue, operator string, threshold int, rest string) string {
		return fmt.Sprintf(`{"AlarmName":%q,%s,"ComparisonOperator":"%sThreshold","Threshold":%d%s}`, queue, metric(queue), operator, threshold, rest)
	}
	want := map[string]auditjson.AlarmState{
		"plain": auditjson.AlarmSet, "in-composite": auditjson.AlarmSet, "in-quorum": auditjson.AlarmSet, "math": auditjson.AlarmUnknown,
		"negated": auditjson.AlarmNone, "muted": auditjson.AlarmNone, "too-high": auditjson.AlarmNone, "upside-down": auditjson.AlarmNone, "absent": auditjson.AlarmNone,
	}
	fake := sqsfake.New()
	for name := range want {
		fake.CreateQueue(name+"-dlq", nil)
	}
	r := onFakes(t, fake,
		alarm("muted", "GreaterThan", 0, `,"ActionsEnabled":false,"AlarmActions":["page"]`),
		alarm("too-high", "GreaterThan", 1, acts), alarm("upside-down", "LessThan", 1, acts),
		alarm("in-composite", "GreaterThan", 0, ""), alarm("negated", "GreaterThan", 0, ""),
		`{"AlarmName":"math","Metrics":[{"Id":"e","Expression":"m*0"},{"Id":"m","MetricStat":{"Metric":{`+metric("math")+`}}}]`+acts+`}`,
		`{"AlarmName":"any","AlarmRule":"ALARM(\"in-composite\") OR NOT ALARM(negated)"`+acts+`}`,
		alarm("in-quorum", "GreaterThan", 0, ""), `{"AlarmName":"quorum","AlarmRule":"AT_LEAST(1, ALARM, (other, in-quorum))"`+acts+`}`,
		alarm("plain", "GreaterThanOrEqualTo", 1, acts),
	).audit("sqs")
	for name, state := range want {
		assert.Equal(t, state, r.queue(name+"-dlq").Alarm.State, name)
	}
}

func TestWhatSQSDeniesIsNotChecked(t *testing.T) {
	t.Parallel()
	fake := sqsfake.New()
	fake.CreateQueue("payroll", nil)
	fake.CreateQueue("orders", attributes{"RedrivePolicy": redrive("gone")})
	fake.CreateQueue("orders-dlq", nil)
	deny := func(match func(*sqsfake.Call) bool) {
		fake.SetFaults(sqsfake.Faults{Before: func(_ context.Context, call *sqsfake.Call) *sqsfake.Error {
			if match(call) {
				return &sqsfake.Error{Code: "AccessDenied", Message: secret, Status: http.StatusForbidden}
			}
			return nil
		}})
	}
	deny(func(call *sqsfake.Call) bool { return strings.HasSuffix(call.QueueURL, "/payroll") })
	c := onFakes(t, fake)
	r := c.audit("sqs")
	assert.Subset(t, r.unchecked(), []string{"not-encrypted:payroll", "no-dead-letter-route:payroll", "wildcard:payroll", "letters-without-alarm:orders-dlq"})
	assert.NotContains(t, strings.Join(append(r.passed(), r.findings()...), " "), "payroll")
	assert.Contains(t, r.findings(), "high broken-dead-letter-route:orders")
	_, _, status := c.run("sqs", "--fail-on", "never", "--fail-unchecked")
	assert.Equal(t, 1, status)

	deny(func(call *sqsfake.Call) bool { return call.Operation == "ListQueues" })
	assert.Contains(t, c.refused("sqs"), "sqs:ListQueues failed: AccessDenied")

	c.env = append(c.env, "AWS_CONFIG_FILE="+c.file("[profile p]\ncredential_process = echo "+secret+"\n"))
	assert.Contains(t, c.refused("sqs", "--profile", "p"), "credential_process")
}
