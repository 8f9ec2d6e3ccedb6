"""Finding a clean model's weights in a suspect by their content, whatever their names, order and layout.

Nothing here knows a key. So however hard it searches, it cannot bring an innocent model nearer to a mark.
"""
