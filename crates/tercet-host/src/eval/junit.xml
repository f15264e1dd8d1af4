{%- set counts -%}
tests="{{ cases|length + skipped|length }}" failures="{{ scoredCount - passedCount }}" errors="{{ failedRequestCount }}"
{%- endset -%}
<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="tercet eval" {{ counts }}>
  <testsuite name="{{ title }}" {{ counts }} skipped="{{ skipped|length }}">
    <properties>
      {%- if model %}
      <property name="model" value="{{ model }}"/>
      {%- endif %}
      {%- if interval %}
      <property name="accuracy" value="{{ accuracy }}"/>
      <property name="intervalLow" value="{{ interval[0] }}"/>
      <property name="intervalHigh" value="{{ interval[1] }}"/>
      {%- endif %}
      {%- if tokensPerCase %}
      <property name="tokensPerCase" value="{{ tokensPerCase }}"/>
      {%- endif %}
      {%- for item in confusions %}
      <property name="confusion" value="expected {{ item.expected|join(" or ") }}, got {{ item.called }}: {{ item.count }}"/>
      {%- endfor %}
      <property name="uncovered" value="{{ uncovered|join(", ") }}"/>
    </properties>
    {%- for trial in cases %}
    <testcase classname="{{ title }}" name="{{ trial.id or trial.prompt }}{% if repeatCount > 1 %} [{{ trial.repeat }}]{% endif %}"
      {%- if trial.passed %}/>
      {%- else %}>
      {%- set tag = "error" if trial.outcome == "request_failed" else "failure" %}
      <{{ tag }} type="{{ trial.outcome }}" message="{{ trial.explanation }}">line {{ trial.line }}: {{ trial.prompt }}
{{ trial.explanation }}</{{ tag }}>
    </testcase>
      {%- endif %}
    {%- endfor %}
    {%- for case in skipped %}
    <testcase classname="{{ title }}" name="{{ case.prompt }}">
      <skipped message="{{ case.reason }}"/>
    </testcase>
    {%- endfor %}
  </testsuite>
</testsuites>
