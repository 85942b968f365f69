<!-- A rod of 1 kg and 1 m that hangs from a hinge. The motor is too weak to lift it without swinging. -->
<mujoco model="pendulum">
  <option timestep="0.025" integrator="implicitfast">
    <flag contact="disable"/>
  </option>
  <worldbody>
    <body name="rod" pos="0 0 1.5">
      <joint name="hinge" axis="0 1 0" damping="0.03"/>
      <geom type="capsule" fromto="0 0 0 0 0 -1" size="0.02" mass="1"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="hinge" gear="2.4" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
