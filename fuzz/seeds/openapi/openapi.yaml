openapi: 3.0.0
servers: [{url: "http://{h}/v1", variables: {h: {default: a}}}]
paths:
  /p/{id}:
    parameters: [{name: id, in: path, style: matrix, schema: &n {type: integer, minimum: 1}}]
    get: {operationId: a/b, summary: <p>Get</p>, tags: [t]}
    put:
      parameters: [{name: "id", in: query, required: true, schema: {<<: *n, enum: [1, "2"]}}]
      requestBody: {content: {multipart/form-data: {schema: {$ref: "#/d"}}}}
d:
  allOf: [{required: [a]}, {nullable: true}]
  oneOf: [{type: array, items: {format: binary}}, {pattern: "^[a-z]{2}$", default: a}]
  properties: {a: {$ref: "#/d"}, b: {readOnly: true}}
