# Panel and Bokeh. One browser is one session.
sessions:
  preset: browser
recognize: GET /**/static/js/bokeh.min.js
