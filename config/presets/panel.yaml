# Panel and Bokeh. One browser is one session.
sessions:
  preset: browser
recognize: GET /**/static/js/bokeh.min.js
example_command: panel serve app.py --address 127.0.0.1 --port {port} --allow-websocket-origin localhost:8000 --allow-websocket-origin 127.0.0.1:8000
