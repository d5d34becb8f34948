package codeaudit

// client is a library that takes messages from a broker.
type client struct {
	// kind is what its consumers are reported as.
	kind string
	// paths are its import paths, old ones included.
	paths []string
	calls []clientCall
	// unread are calls that may take messages too. Each use is reported as not checked.
	unread []string
	// adapters only give a function the type that the library wants.
	adapters []string
}

// clientCall is a way in which a client hands over messages.
type clientCall struct {
	// names are functions, or methods as Type.Method.
	names []string
	// handler leads to what is called with each message. If that is an object, method is its method that is called.
	handler lead
	method  string
	// channel leads to a channel that the messages are sent to. With neither it nor a handler, the call returns them.
	channel lead
	// topics are the places where the topic may be. The first that the program uses counts.
	topics []lead
	// except is a handler that only routes, to others that are consumers themselves.
	except string
	// triggers are the payloads that come from a queue, for a call whose handler may take others.
	triggers *triggers
}

// triggers are some of the types of a package.
type triggers struct {
	pkg   string
	types []string
}

func names(list ...string) []string { return list }
func at(places ...lead) []lead      { return places }

// clients is all that the audit knows of the libraries other than Watermill. A negative argument counts from the last.
var clients []client

// The table is filled here because its leads look calls up in it.
func init() {
	natsSubject := at(receiver.madeBy(0, "SubscribeSync", "QueueSubscribeSync", "PullSubscribe"))
	natsFilter := at(receiver.madeBy(-1, "CreateConsumer", "CreateOrUpdateConsumer", "UpdateConsumer", "OrderedConsumer",
		"CreatePushConsumer", "CreateOrUpdatePushConsumer", "UpdatePushConsumer").field("FilterSubject", "FilterSubjects"))
	lambdaQueues := &triggers{"github.com/aws/aws-lambda-go/events", names("SQSEvent", "SNSEvent", "KinesisEvent", "KinesisTimeWindowEvent",
		"DynamoDBEvent", "DynamoDBTimeWindowEvent", "KafkaEvent", "RabbitMQEvent", "ActiveMQEvent")}

	clients = []client{{
		kind:  "amqp",
		paths: names("github.com/rabbitmq/amqp091-go", "github.com/streadway/amqp"),
		calls: []clientCall{
			{names: names("Channel.Consume", "Channel.Get"), topics: at(argument(0))},
			{names: names("Channel.ConsumeWithContext"), topics: at(argument(1))},
		},
	}, {
		kind:  "sarama",
		paths: names("github.com/IBM/sarama", "github.com/Shopify/sarama"),
		calls: []clientCall{
			{names: names("ConsumerGroup.Consume"), handler: argument(2), method: "ConsumeClaim", topics: at(argument(1))},
			{names: names("Consumer.ConsumePartition"), topics: at(argument(0))},
		},
	}, {
		kind:  "franz-go",
		paths: names("github.com/twmb/franz-go/pkg/kgo"),
		calls: []clientCall{{
			names:  names("Client.PollFetches", "Client.PollRecords", "GroupTransactSession.PollFetches", "GroupTransactSession.PollRecords"),
			topics: at(receiver.madeBy(0, "NewClient", "NewGroupTransactSession").option("ConsumeTopics")),
		}},
	}, {
		kind:  "kafka-go",
		paths: names("github.com/segmentio/kafka-go"),
		calls: []clientCall{
			{names: names("Reader.ReadMessage", "Reader.FetchMessage"), topics: at(receiver.madeBy(0, "NewReader").field("Topic", "GroupTopics"))},
			{names: names("Conn.ReadMessage", "Conn.ReadBatch", "Conn.ReadBatchWith"), topics: at(receiver.madeBy(3, "DialLeader"))},
			{names: names("Client.Fetch"), topics: at(argument(1).field("Topic"))},
		},
	}, {
		kind:  "confluent",
		paths: names("github.com/confluentinc/confluent-kafka-go/kafka", "github.com/confluentinc/confluent-kafka-go/v2/kafka"),
		calls: []clientCall{
			{names: names("Consumer.ReadMessage", "Consumer.Poll", "Consumer.Events"), topics: at(receiver.told("Subscribe", "SubscribeTopics"))},
		},
	}, {
		kind:  "nats",
		paths: names("github.com/nats-io/nats.go"),
		calls: []clientCall{
			{names: names("Conn.Subscribe", "EncodedConn.Subscribe", "JetStream.Subscribe"), handler: argument(1), topics: at(argument(0))},
			{names: names("Conn.QueueSubscribe", "EncodedConn.QueueSubscribe", "JetStream.QueueSubscribe"), handler: argument(2), topics: at(argument(0))},
			{names: names("Conn.ChanSubscribe", "EncodedConn.BindRecvChan", "JetStream.ChanSubscribe"), channel: argument(1), topics: at(argument(0))},
			{
				names:   names("Conn.ChanQueueSubscribe", "Conn.QueueSubscribeSyncWithChan", "EncodedConn.BindRecvQueueChan", "JetStream.ChanQueueSubscribe"),
				channel: argument(2), topics: at(argument(0)),
			},
			{
				names:  names("Subscription.NextMsg", "Subscription.NextMsgWithContext", "Subscription.Msgs", "Subscription.Fetch", "Subscription.FetchBatch"),
				topics: natsSubject,
			},
		},
	}, {
		kind:  "jetstream",
		paths: names("github.com/nats-io/nats.go/jetstream"),
		calls: []clientCall{
			{names: names("Consumer.Consume", "PushConsumer.Consume"), handler: argument(0), topics: natsFilter},
			{names: names("Consumer.Messages", "Consumer.Next", "Consumer.Fetch", "Consumer.FetchBytes", "Consumer.FetchNoWait"), topics: natsFilter},
		},
	}, {
		kind:  "redis",
		paths: names("github.com/redis/go-redis/v9", "github.com/go-redis/redis/v9", "github.com/go-redis/redis/v8", "github.com/go-redis/redis/v7", "github.com/go-redis/redis"),
		calls: []clientCall{
			{names: names("Client.XReadGroup", "Client.XRead"), topics: at(argument(-1).field("Streams").firstHalf())},
			{names: names("Client.XReadStreams"), topics: at(argument(-1).firstHalf())},
			{names: names("Client.XAutoClaim", "Client.XClaim"), topics: at(argument(-1).field("Stream"))},
		},
		unread: names("Subscribe", "PSubscribe", "SSubscribe", "BLPop", "BRPop", "BRPopLPush", "BLMove", "BLMPop", "BZPopMin", "BZPopMax", "BZMPop",
			"LPop", "RPop", "LPopCount", "RPopCount", "RPopLPush", "LMove", "LMPop"),
	}, {
		kind:  "pubsub",
		paths: names("cloud.google.com/go/pubsub", "cloud.google.com/go/pubsub/v2"),
		calls: []clientCall{{
			names: names("Subscription.Receive", "Subscriber.Receive"), handler: argument(1),
			topics: at(receiver.madeBy(0, "Subscription", "SubscriptionInProject", "Subscriber"), receiver.madeBy(1, "CreateSubscription")),
		}},
	}, {
		kind:  "asynq",
		paths: names("github.com/hibiken/asynq"),
		calls: []clientCall{
			{names: names("ServeMux.HandleFunc", "ServeMux.Handle"), handler: argument(1), method: "ProcessTask", except: "ServeMux.ProcessTask", topics: at(argument(0))},
			{names: names("Server.Run", "Server.Start"), handler: argument(0), method: "ProcessTask", except: "ServeMux.ProcessTask"},
		},
	}, {
		kind:  "river",
		paths: names("github.com/riverqueue/river"),
		calls: []clientCall{
			{names: names("AddWorker", "AddWorkerSafely"), handler: argument(1), method: "Work", topics: at(argument(1).jobKind())},
			{names: names("AddWorkerArgs"), handler: argument(2), method: "Work", topics: at(argument(2).jobKind())},
		},
		adapters: names("WorkFunc"),
	}, {
		kind:  "lambda",
		paths: names("github.com/aws/aws-lambda-go/lambda"),
		calls: []clientCall{
			{names: names("Start", "StartWithOptions", "StartHandler", "StartHandlerFunc"), handler: argument(0), method: "Invoke", triggers: lambdaQueues},
			{names: names("StartWithContext", "StartHandlerWithContext"), handler: argument(1), method: "Invoke", triggers: lambdaQueues},
		},
		adapters: names("NewHandler", "NewHandlerWithOptions"),
	}, {
		kind:  "sqs",
		paths: names("github.com/aws/aws-sdk-go-v2/service/sqs", "github.com/aws/aws-sdk-go/service/sqs"),
		calls: []clientCall{
			{names: names("Client.ReceiveMessage", "SQS.ReceiveMessageWithContext"), topics: at(argument(1).field("QueueUrl"))},
			{names: names("SQS.ReceiveMessage", "SQS.ReceiveMessageRequest"), topics: at(argument(0).field("QueueUrl"))},
		},
	}}
}
