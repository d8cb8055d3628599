# A2A agents at any mount path, over JSON-RPC and REST: a context is a session, and each of its tasks is a further name of it.
recognize:
  - GET /**/.well-known/agent-card.json
  - POST /**/message:send
  - POST /**/message:stream
sessions:
  preset: parts/health.yaml
  # Nothing ends a context, and a person may take hours to answer.
  idle_timeout: 24h
  routes:
    - { match: [GET /**/.well-known/*, GET /**/extendedAgentCard], role: stateless }

    # REST. Servers take each field in snake case too, and an empty one for none.
    - match: &rest-send [POST /**/message:send, POST /**/message:stream]
      when:
        json:
          message.taskId: &none [null, ""]
          message.task_id: *none
          message.contextId: *none
          message.context_id: *none
          message.referenceTaskIds.0: *none
          message.reference_task_ids.0: *none
      role: seed
      # An agent's work is neither repeatable nor free of effects.
      replay: never
      # A client may choose a context's ID, so a lost one must be remembered for long.
      learn: &rest-given
        - { json: task.contextId, first_sight: seed }
        - { json: task.id }
        - { json: message.contextId, first_sight: seed }
        - { json: message.taskId }
        - { json: statusUpdate.contextId, first_sight: seed }
        - { json: statusUpdate.taskId }
        - { json: artifactUpdate.contextId, first_sight: seed }
        - { json: artifactUpdate.taskId }
    - match: *rest-send
      id:
        - { json: message.taskId }
        - { json: message.task_id }
        - { json: message.contextId, first_sight: seed }
        - { json: message.context_id, first_sight: seed }
        - { json: message.referenceTaskIds.0 }
        - { json: message.reference_task_ids.0 }
      replay: never
      learn: *rest-given
      learn_as: name
    - { match: "GET|POST /**/tasks/{id}:subscribe", safe: true, endless: true }
    - match: ["POST /**/tasks/{id}:cancel", "/**/tasks/{id}/pushNotificationConfigs/*", "GET /**/tasks/{id}"]
    # A context that no worker has is empty on all of them. A listing of all contexts would be one worker's share.
    - { match: GET /**/tasks, when: { query: { contextId: *none } }, role: coordinated }
    - match: GET /**/tasks
      id: { query: contextId }
      maybe_shared: true
      # A listing can show a task before the reply that gives it out.
      learn: { json: tasks.*.id }
      learn_as: name

    # JSON-RPC, with the methods of version 1.0 and of 0.3.
    - match: POST /**
      when:
        json:
          method: &send [SendMessage, SendStreamingMessage, message/send, message/stream]
          params.message.taskId: *none
          params.message.task_id: *none
          params.message.contextId: *none
          params.message.context_id: *none
          params.message.referenceTaskIds.0: *none
          params.message.reference_task_ids.0: *none
      role: seed
      replay: never
      learn: &given
        - { json: result.task.contextId, first_sight: seed }
        - { json: result.task.id }
        - { json: result.message.contextId, first_sight: seed }
        - { json: result.message.taskId }
        - { json: result.statusUpdate.contextId, first_sight: seed }
        - { json: result.statusUpdate.taskId }
        - { json: result.artifactUpdate.contextId, first_sight: seed }
        - { json: result.artifactUpdate.taskId }
        - { json: result.contextId, first_sight: seed }
        - { json: result.id }
        - { json: result.taskId }
      refusals: &rpc-refusals
        session_lost:
          json: { jsonrpc: "2.0", id: "{json.id?}", error: { code: -32001, message: "Task not found. {message}" } }
        needs_one_worker:
          json:
            jsonrpc: "2.0"
            id: "{json.id?}"
            error:
              code: -32004
              message: &partial Each worker has only its own share of the tasks. Name a contextId to list those of one context.
        default:
          json: { jsonrpc: "2.0", id: "{json.id?}", error: { code: -32603, message: "{message}" } }
    - match: POST /**
      when: { json: { method: *send } }
      id:
        - { json: params.message.taskId }
        - { json: params.message.task_id }
        - { json: params.message.contextId, first_sight: seed }
        - { json: params.message.context_id, first_sight: seed }
        - { json: params.message.referenceTaskIds.0 }
        - { json: params.message.reference_task_ids.0 }
      replay: never
      learn: *given
      learn_as: name
      refusals: *rpc-refusals
    - match: POST /**
      when: { json: { method: [SubscribeToTask, tasks/resubscribe] } }
      id: { json: params.id }
      safe: true
      endless: true
      refusals: *rpc-refusals
    - match: POST /**
      when: { json: { method: [GetTask, CancelTask, tasks/get, tasks/cancel] } }
      id: { json: params.id }
      refusals: *rpc-refusals
    - match: POST /**
      when:
        any:
          - json: { method: { contains: TaskPushNotificationConfig } }
          - json: { method: { contains: tasks/pushNotificationConfig/ } }
      # In version 1.0, params.id is the ID of the config.
      id: [{ json: params.taskId }, { json: params.task_id }, { json: params.id }]
      refusals: *rpc-refusals
    - match: POST /**
      when:
        any:
          - json: { method: ListTasks, params.contextId: *none, params.context_id: *none }
          - json: { method: tasks/list }
      role: coordinated
      refusals: *rpc-refusals
    - match: POST /**
      when: { json: { method: ListTasks } }
      id: [{ json: params.contextId }, { json: params.context_id }]
      maybe_shared: true
      learn: { json: result.tasks.*.id }
      learn_as: name
      refusals: *rpc-refusals
  refusals:
    session_lost:
      json:
        error:
          code: 404
          status: NOT_FOUND
          message: "Task not found. {message}"
          details:
            - {
                "@type": &info type.googleapis.com/google.rpc.ErrorInfo,
                reason: TASK_NOT_FOUND,
                domain: a2a-protocol.org,
              }
    needs_one_worker:
      json:
        error:
          code: 501
          status: UNIMPLEMENTED
          message: *partial
          details: [{ "@type": *info, reason: UNSUPPORTED_OPERATION, domain: a2a-protocol.org }]
    # The SDK's client shows the message only of an error in this shape.
    default:
      json: { error: { message: "{message}" } }
  close: false
